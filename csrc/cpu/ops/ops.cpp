#include "cpu/ops/ops.h"

#include <algorithm>

namespace duskdet::cpu {
namespace {

constexpr int kTaskFloats = 8192;

template <class T>
Rows<T> rows_from(HostView<T> view, std::int64_t pixel) {
  return {view.pixel(pixel), view.stride};
}

// Calls body(first pixel, pixels) on blocks that each lie within one image.
template <class Body>
void for_each_block(Shape shape, Workspace& workspace, const Body& body) {
  const int plane = shape.h * shape.w, size = std::max(kTaskFloats / shape.c, 1),
            blocks = (plane - 1) / size + 1;
  workspace.for_each(std::int64_t{shape.n} * blocks, 0, [&](std::int64_t task, int, float*) {
    const int first = static_cast<int>(task % blocks) * size;
    body(task / blocks * plane + first, std::min(size, plane - first));
  });
}

// Each of these returns whether it could run the op.

bool run(const Activate& op, const Operands& operands, Workspace& workspace) {
  const HostView<float> out = operands.output;
  for_each_block(out.shape, workspace, [&](std::int64_t pixel, int pixels) {
    workspace.kernels().element_wise(
        {pixels, out.shape.c, rows_from(operands.inputs[0], pixel), rows_from(out, pixel), {op.activation}});
  });
  return true;
}

bool run(const Add& op, const Operands& operands, Workspace& workspace) {
  const HostView<float> out = operands.output;
  const auto same_size = [&](const auto& input) { return input.shape.size() == out.shape.size(); };
  if (op.weights || op.alpha != 1 || op.beta != 1 || !std::ranges::all_of(operands.inputs, same_size))
    return false;
  const KernelSet& kernels = workspace.kernels();
  for_each_block(out.shape, workspace, [&](std::int64_t pixel, int pixels) {
    const Rows<float> target = rows_from(out, pixel);
    Rows<const float> sum = rows_from(operands.inputs[0], pixel);
    for (const HostView<const float>& other : operands.inputs.subspan(1)) {
      if (other.shape.c >= out.shape.c) {
        kernels.element_wise({pixels, out.shape.c, sum, target, {.residual = rows_from(other, pixel)}});
      } else {
        // It adds to the channels that it has, and those after its last whole vector go one by one.
        const int whole = other.shape.c / kernels.lanes * kernels.lanes;
        kernels.element_wise({pixels, whole, sum, target, {.residual = rows_from(other, pixel)}});
        kernels.element_wise({pixels,
                              out.shape.c - whole,
                              {sum.data + whole, sum.stride},
                              {target.data + whole, target.stride}});
        for (std::int64_t i = pixel; i < pixel + pixels; ++i) {
          for (int c = whole; c < other.shape.c; ++c) out.pixel(i)[c] += other.pixel(i)[c];
        }
      }
      sum = {target.data, target.stride};
    }
    if (op.activation != Activation::kLinear || sum.data != target.data)
      kernels.element_wise({pixels, out.shape.c, sum, target, {op.activation}});
  });
  return true;
}

bool run(const Multiply& op, const Operands& operands, Workspace& workspace) {
  if (op.over == Multiply::Broadcast::kChannels) return false;
  const HostView<float> out = operands.output;
  const HostView<const float> other = operands.inputs[1];
  for_each_block(out.shape, workspace, [&](std::int64_t pixel, int pixels) {
    const Rows<const float> factors =
        op.over == Multiply::Broadcast::kPixels
            ? Rows<const float>{other.pixel(pixel / (out.shape.h * out.shape.w)), 0}
            : rows_from(other, pixel);
    workspace.kernels().element_wise({pixels,
                                      out.shape.c,
                                      rows_from(operands.inputs[0], pixel),
                                      rows_from(out, pixel),
                                      {op.activation},
                                      factors});
  });
  return true;
}

bool run(const Copy&, const Operands& operands, Workspace& workspace) {
  const HostView<float> out = operands.output;
  for_each_block(out.shape, workspace, [&](std::int64_t pixel, int pixels) {
    for (std::int64_t i = pixel; i < pixel + pixels; ++i)
      std::copy_n(operands.inputs[0].pixel(i), out.shape.c, out.pixel(i));
  });
  return true;
}

bool run(const Upsample& op, const Operands& operands, Workspace& workspace) {
  if (op.scale != 1) return false;
  const HostView<float> out = operands.output;
  workspace.pool().for_each(std::int64_t{out.shape.n} * out.shape.h, [&](std::int64_t row, int) {
    const int n = static_cast<int>(row / out.shape.h), y = static_cast<int>(row % out.shape.h);
    for (int x = 0; x < out.shape.w; ++x) {
      std::copy_n(operands.inputs[0].pixel(n, y / op.stride, x / op.stride), out.shape.c, out.pixel(n, y, x));
    }
  });
  return true;
}

// Rows are summed apart and then together, which keeps the rounding error small on a large map.
bool run(const GlobalMean&, const Operands& operands, Workspace& workspace) {
  constexpr int kChannelsPerTask = 64;
  const HostView<const float> in = operands.inputs[0];
  const int parts = ceil_div(in.shape.c, kChannelsPerTask);
  workspace.for_each(std::int64_t{in.shape.n} * parts, 0, [&](std::int64_t task, int, float*) {
    const int n = static_cast<int>(task / parts), first = static_cast<int>(task % parts) * kChannelsPerTask;
    const int channels = std::min(kChannelsPerTask, in.shape.c - first);
    double totals[kChannelsPerTask] = {};
    for (int y = 0; y < in.shape.h; ++y) {
      float sums[kChannelsPerTask] = {};
      workspace.kernels().element_wise(
          {in.shape.w, channels, {in.pixel(n, y, 0) + first, in.stride}, {sums, 0}, {.residual = {sums, 0}}});
      for (int c = 0; c < channels; ++c) totals[c] += sums[c];
    }
    for (int c = 0; c < channels; ++c) {
      operands.output.pixel(n)[first + c] = static_cast<float>(totals[c] / (in.shape.h * in.shape.w));
    }
  });
  return true;
}

template <class OtherOp>
bool run(const OtherOp&, const Operands&, Workspace&) {
  return false;
}

}  // namespace

void run_op(const Op& op, const Operands& operands, Workspace& workspace) {
  if (!std::visit([&](const auto& specific) { return run(specific, operands, workspace); }, op))
    run_reference(op, operands);
}

}  // namespace duskdet::cpu
