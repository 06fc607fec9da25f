#include "convolution/convolution.h"

#include <algorithm>
#include <array>
#include <bit>

#include "convolution/algorithms.h"
#include "convolution/fused_activation.h"
#include "convolution/warpgroup_plan.h"
#include "core/errors.h"

namespace duskdet::cuda {

bool is_fusable(Activation activation) { return fused_activation(activation).has_value(); }

bool is_fusable_after_sum(Activation activation) {
  const std::optional<FusedActivation> fused = fused_activation(activation);
  return fused && fused->kind == FusedActivation::kRectifier;
}

bool suits_stem(ElementType type, int channels, int groups, const Window& window) {
  return is_16_bit_float(type) && channels <= kStemChannels && groups == 1 && window.taps() <= kStemTaps &&
         std::max(window.y.reach(), window.y.pad_before) <= kStemTaps;
}

bool suits_follower(int filters, int follower_filters) {
  constexpr int kMaxWeights = 8 << 10;  // A larger follower is faster as a kernel of its own.
  const bool is_one_tile = std::has_single_bit(static_cast<unsigned>(filters)) && filters >= kFilterBand &&
                           filters <= max_tile_filters(true);
  return is_one_tile && follower_filters % kFilterBand == 0 && filters * follower_filters <= kMaxWeights;
}

std::vector<Tactic> tactics_for(const ConvolutionTask& task, const DeviceProperties& device,
                                Features features) {
  const int channels = task.input.shape.c;
  const bool is_stem = task.input.stride <= kChannelRun && !task.residual.data &&
                       suits_stem(task.type(), channels, task.groups, task.window);
  const bool is_depthwise = task.groups == channels && task.groups == task.filters() && !task.is_quantized();
  const bool takes_warpgroups =
      features.warpgroups && !is_stem && !is_depthwise && task.type() != ElementType::kFp32;
  std::vector<Tactic> tactics = takes_warpgroups ? warpgroup_tactics(task, device) : std::vector<Tactic>();
  if (task.follower_filters > 0 || task.sums_moments) return tactics;
  if (is_stem) return {{Algorithm::kStem}};
  if (is_depthwise) return depthwise_tactics(task, device);
  if (task.type() == ElementType::kFp32) return {{Algorithm::kFp32}};
  for (const Tactic& tactic : warp_tactics(task, device, features)) tactics.push_back(tactic);
  return tactics;
}

Launch convolve(const ConvolutionTask& task, const Tactic& tactic, DevicePointer<const std::byte> filters,
                const DeviceProperties& device) {
  const PackedFilters packed{filter_layout(task, tactic.algorithm), filters};
  switch (tactic.algorithm) {
    case Algorithm::kWarpgroup:
      return (task.is_quantized() ? convolve_bytes_by_warpgroups : convolve_by_warpgroups)(task, tactic,
                                                                                           packed, device);
    case Algorithm::kWarp:
      return (task.is_quantized() ? convolve_bytes_by_warps : convolve_by_warps)(task, tactic, packed,
                                                                                 device);
    case Algorithm::kStem: return convolve_stem(task, packed, device);
    case Algorithm::kDepthwise: return convolve_depthwise(task, tactic, packed);
    case Algorithm::kFp32: break;
  }
  return convolve_fp32(task, packed, device);
}

std::string name_of(const Tactic& tactic) {
  constexpr std::array kSharingNames = {"", " row", " window"};
  const std::string tile =
      text(tactic.tile_pixels, 'x', tactic.tile_filters, kSharingNames[static_cast<int>(tactic.sharing)],
           tactic.split > 1 ? text(" split ", tactic.split) : "",
           tactic.occupancy > 1 ? text(" by ", tactic.occupancy) : "");
  switch (tactic.algorithm) {
    case Algorithm::kWarpgroup: return "wgmma " + tile;
    case Algorithm::kWarp: return text("mma ", tile, ", ", tactic.warps, " warps");
    case Algorithm::kStem: return "stem";
    case Algorithm::kDepthwise: return text("depthwise ", tactic.tile_pixels);
    case Algorithm::kFp32: break;
  }
  return "fp32";
}

}  // namespace duskdet::cuda
