#include "cpu/convolution/winograd.h"

#include "cpu/convolution/winograd_layer.h"

namespace duskdet::cpu {
namespace {

// Transforming one weight takes as long as multiplying it with this many tiles.
constexpr int kWeightCost = 4;

}  // namespace

// Neither the batch nor the threads have a say, so they never change an image's results.
WinogradScheme choose_winograd(const FilterLayout& layout, const Window& window, Size output) {
  if (layout.is_bf16()) return WinogradScheme::kTwo;
  if (window.x.stride == 2) return WinogradScheme::kStrided;
  const auto cost = [&](WinogradScheme candidate) {
    const SchemeInfo& scheme = info_of(candidate);
    const auto points = [&](int side) {
      return std::int64_t{side - 1} / scheme.tile * scheme.points() + scheme.edge_points(side);
    };
    return points(output.width) * points(output.height) + kWeightCost * scheme.weights() * scheme.weights();
  };
  return cost(WinogradScheme::kSix) < cost(WinogradScheme::kFour) ? WinogradScheme::kSix
                                                                  : WinogradScheme::kFour;
}

void convolve_winograd(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                       bool pool, Workspace& workspace) {
  const int factor = pool ? 2 : 1;
  const WinogradScheme scheme =
      choose_winograd(op.filters.layout, op.window, {output.shape.w * factor, output.shape.h * factor});
  const WinogradLayer layer(scheme, op, input, output, pool, workspace.kernels());
  (op.filters.layout.is_bf16() ? multiply_bf16 : multiply_fp32)(layer, workspace);
}

}  // namespace duskdet::cpu
