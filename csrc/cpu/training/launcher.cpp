#include "cpu/training/launcher.h"

namespace duskdet::cpu {
namespace {

float* floats_at(training::Address address) { return address.on_host<float>(); }

HostView<float> view_of(const training::Tensor& tensor) {
  return {floats_at(tensor.data), tensor.shape, tensor.stride};
}

}  // namespace

void Launcher::convolve(const Convolution& op, training::Address weights, training::Address bias,
                        training::Tensor input, training::Tensor output, bool) {
  // A vector that is longer than a pack must not reach into a neighbour's channels.
  const bool fits = round_up(op.filters, kPack) % state_.wide.kernels().lanes == 0;
  Workspace& workspace = fits ? state_.wide : state_.narrow;
  const FilterLayout layout = choose_layout(op, input.shape.c, workspace.kernels());
  float* const packed =
      floats_at(scratch(training::ScratchUse::kPackedWeights, layout.floats() * sizeof(float)));
  recording_.kernels.push_back([=, &workspace] {
    pack_filters(layout, floats_at(weights), packed, workspace);
    cpu::convolve({op.window, {layout, packed, floats_at(bias)}}, view_of(input), view_of(output), workspace);
  });
}

void Launcher::add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                                   training::Address weight_gradients) {
  Workspace& workspace = op.filters / op.groups > kPack ? state_.wide : state_.narrow;
  recording_.kernels.push_back([=, &workspace, &sums = state_.weight_gradient_sums] {
    cpu::add_weight_gradient(op, view_of(input), view_of(gradient), floats_at(weight_gradients), sums,
                             workspace);
  });
}

}  // namespace duskdet::cpu
