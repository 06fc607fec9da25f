#include "cpu/training/weight_gradient.h"

#include <algorithm>

namespace duskdet::cpu {

PartialSums::PartialSums(Extent extent, Buffer& buffer, int lanes)
    : extent_(extent), stride_(round_up(extent.filters, lanes)) {
  const std::size_t floats = std::size_t{1} * extent.groups * extent.splits * extent.taps * tap_stride();
  if (buffer.size() < floats) buffer = Buffer(floats);
  data_ = buffer.data();
}

// A task takes a cache line's worth of channels, whose weights are neighbours in each filter.
void PartialSums::add_to(float* weight_gradients, Workspace& workspace) const {
  const Extent all = extent_;
  const EvenBlocks channels(all.channels, kLineFloats, std::min(all.channels, kLineFloats));
  const std::size_t floats = std::size_t{1} * channels.size * all.taps * stride_;
  workspace.for_each(all.groups * channels.blocks, 2 * floats, [&](std::int64_t task, int, float* totals) {
    const int group = static_cast<int>(task / channels.blocks),
              first = channels.first(task % channels.blocks);
    const int length = channels.length(task % channels.blocks) * all.taps;
    for (int row = 0; row < length; ++row) {
      float* __restrict const total = totals + std::ptrdiff_t{row} * stride_;
      const std::ptrdiff_t offset =
          row % all.taps * tap_stride() + std::ptrdiff_t{first + row / all.taps} * stride_;
      std::copy_n(of(group, 0) + offset, all.filters, total);
      for (int split = 1; split < all.splits; ++split) {
        const float* const sums = of(group, split) + offset;
        for (int f = 0; f < all.filters; ++f) total[f] += sums[f];
      }
    }
    float* const by_filter = totals + floats;
    workspace.kernels().transpose({totals, stride_}, {by_filter, length}, length, all.filters);
    const std::ptrdiff_t filter_stride = std::ptrdiff_t{all.channels} * all.taps;
    float* target = weight_gradients + group * all.filters * filter_stride + first * all.taps;
    for (std::ptrdiff_t f = 0; f < all.filters; ++f, target += filter_stride) {
      __builtin_prefetch(target + 8 * filter_stride, 1);
      for (int i = 0; i < length; ++i) target[i] += by_filter[f * length + i];
    }
  });
}

// To the sums, the groups are the filters of one channel. A task takes some rows of the gradient.
PartialSums multiply_depthwise(const WeightGradientTask& task) {
  const Shape in = task.input.shape, out = task.gradient.shape;
  const Window window = task.op.window;
  const int rows = out.n * out.h, min_rows = ceil_div(8 * window.taps(), out.w);
  const EvenBlocks splits(rows, std::max(ceil_div(rows, kWeightGradientTasks), min_rows), 1);
  const PartialSums sums({1, splits.blocks, window.taps(), 1, out.c}, task.partial_sums,
                         task.workspace.kernels().lanes);
  task.workspace.for_each(splits.blocks, 0, [&](std::int64_t split, int thread, float*) {
    float* const own = sums.of(0, static_cast<int>(split));
    std::fill_n(own, window.taps() * sums.stride(), 0.f);
    PrefetchList& ahead = task.workspace.prefetch_list(thread);
    for (int row = splits.first(split), end = row + splits.length(split); row < end; ++row) {
      ahead.clear();
      if (const int next = row + 1; next < rows) {
        const int last = std::clamp(window.y.source(next % out.h, window.y.size - 1), 0, in.h - 1);
        const int first = next % out.h == 0 ? 0 : std::max(last + 1 - window.y.stride, 0);
        ahead.add({task.input.pixel(next / out.h, first, 0), task.input.stride}, (last + 1 - first) * in.w,
                  in.c);
        ahead.add({task.gradient.pixel(std::int64_t{next} * out.w), task.gradient.stride}, out.w, out.c);
      }
      ahead.split_into(window.y.size);
      for (int u = 0; u < window.y.size; ++u) {
        const int y = window.y.source(row % out.h, u);
        if (y < 0 || y >= in.h) continue;
        task.workspace.kernels().depthwise_weight_gradient(
            {.pixels = out.w,
             .input_pixels = in.w,
             .channels = out.c,
             .x = window.x,
             .input = {task.input.pixel(row / out.h, y, 0), task.input.stride},
             .gradient = {task.gradient.pixel(std::int64_t{row} * out.w), task.gradient.stride},
             .sums = {own + u * window.x.size * sums.stride(), sums.stride()},
             .prefetch = ahead.next()});
      }
    }
  });
  return sums;
}

void add_weight_gradient(const WeightGradientTask& task, float* weight_gradients) {
  const Shape input = task.input.shape;
  const auto multiply = is_depthwise(task.op, input.c) ? multiply_depthwise
                        : suits_winograd_points(task.op, input, task.gradient.shape)
                            ? multiply_winograd_points
                            : multiply_patches;
  multiply(task).add_to(weight_gradients, task.workspace);
}

}  // namespace duskdet::cpu
