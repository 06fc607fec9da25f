#include "cpu/training/launcher.h"

#include "cpu/training/weight_gradient.h"

namespace duskdet::cpu {
namespace {

float* floats_at(training::Address address) { return address.on_host<float>(); }

HostView<float> view_of(const training::Tensor& tensor) {
  return {floats_at(tensor.data), tensor.shape, tensor.stride};
}

}  // namespace

// A vector that is longer than a pack must not reach into a neighbour's channels.
Workspace& Launcher::workspace_for(int output_channels) {
  return round_up(output_channels, kPack) % state_.wide.kernels().lanes == 0 ? state_.wide : state_.narrow;
}

void Launcher::convolve(const Convolution& op, training::Address weights, training::Address bias,
                        training::Tensor input, training::Tensor output, bool) {
  Workspace& workspace = workspace_for(op.filters);
  const FilterLayout layout = choose_layout(op, input.shape.c, workspace.kernels());
  float* const packed =
      floats_at(scratch(training::ScratchUse::kPackedWeights, layout.floats() * sizeof(float)));
  recording_.kernels.push_back([=, &workspace] {
    pack_filters(layout, floats_at(weights), packed, workspace);
    cpu::convolve({op.window, {layout, packed, floats_at(bias)}}, view_of(input), view_of(output), workspace);
  });
}

// The weights as they lie are the transposed filters, side by side, so packing them is cutting them into
// panels.
void Launcher::pointwise_input_gradient(training::Address weights, training::Tensor gradient,
                                        training::Tensor target) {
  const int channels = target.shape.c, filters = gradient.shape.c;
  Workspace& workspace = workspace_for(channels);
  const FilterLayout layout = choose_layout({.filters = channels}, filters, workspace.kernels());
  float* const packed =
      floats_at(scratch(training::ScratchUse::kPackedWeights, layout.floats() * sizeof(float)));
  recording_.kernels.push_back([=, &workspace] {
    workspace.for_each(layout.bundle_panels(), 0, [&](std::int64_t panel, int, float*) {
      const std::int64_t first = panel * layout.panel,
                         count = std::min<std::int64_t>(layout.panel, channels - first);
      float* row = packed + panel * layout.panel_floats();
      for (std::int64_t f = 0; f < filters; ++f, row += layout.panel)
        std::fill(std::copy_n(floats_at(weights) + f * channels + first, count, row), row + layout.panel,
                  0.f);
    });
    cpu::convolve({{}, {layout, packed}}, view_of(gradient), view_of(target), workspace);
  });
}

void Launcher::add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                                   training::Address weight_gradients) {
  Workspace& workspace =
      op.filters / op.groups > kPack || is_depthwise(op, input.shape.c) ? state_.wide : state_.narrow;
  recording_.kernels.push_back([=, &workspace, &sums = state_.weight_gradient_sums] {
    cpu::add_weight_gradient({op, view_of(input), view_of(gradient), sums, workspace},
                             floats_at(weight_gradients));
  });
}

}  // namespace duskdet::cpu
