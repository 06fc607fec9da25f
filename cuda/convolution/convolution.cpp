#include "convolution/convolution.h"

#include <algorithm>
#include <array>

#include "convolution/algorithms.h"
#include "convolution/fused_activation.h"
#include "core/errors.h"

namespace duskdet::cuda {

bool is_fusable(Activation activation) { return fused_activation(activation).has_value(); }

bool is_fusable_after_sum(Activation activation) {
  const std::optional<FusedActivation> fused = fused_activation(activation);
  return fused && fused->kind == FusedActivation::kRectifier && std::isinf(fused->cap);
}

bool suits_stem(ElementType type, int channels, int groups, const Window& window) {
  return is_16_bit_float(type) && channels <= kStemChannels && groups == 1 && window.taps() <= kStemTaps &&
         std::max(window.y.reach(), window.y.pad_before) <= kStemTaps;
}

std::vector<Tactic> tactics_for(const ConvolutionTask& task, const DeviceProperties& device,
                                Features features) {
  const int channels = task.input.shape.c;
  if (task.input.stride <= kChannelRun && suits_stem(task.type(), channels, task.groups, task.window))
    return {{Algorithm::kStem}};
  if (task.groups == channels && task.groups == task.filters()) return depthwise_tactics(task, device);
  if (task.type() == ElementType::kFp32) return {{Algorithm::kFp32}};
  std::vector<Tactic> tactics = features.warpgroups ? warpgroup_tactics(task, device) : std::vector<Tactic>();
  for (const Tactic& tactic : warp_tactics(task, device)) tactics.push_back(tactic);
  return tactics;
}

Launch convolve(const ConvolutionTask& task, const Tactic& tactic, DevicePointer<const std::byte> filters,
                const DeviceProperties& device) {
  const PackedFilters packed{filter_layout(task, tactic.algorithm), filters};
  switch (tactic.algorithm) {
    case Algorithm::kWarpgroup: return convolve_by_warpgroups(task, tactic, packed, device);
    case Algorithm::kWarp: return convolve_by_warps(task, tactic, packed);
    case Algorithm::kStem: return convolve_stem(task, packed, device);
    case Algorithm::kDepthwise: return convolve_depthwise(task, tactic, packed);
    case Algorithm::kFp32: break;
  }
  return convolve_fp32(task, packed, device);
}

std::string name_of(const Tactic& tactic) {
  constexpr std::array kSharingNames = {"", " row", " window"};
  const std::string tile = text(tactic.tile_pixels, 'x', tactic.tile_filters);
  switch (tactic.algorithm) {
    case Algorithm::kWarpgroup:
      return text("wgmma ", tile, kSharingNames[static_cast<int>(tactic.sharing)],
                  tactic.split > 1 ? text(" split ", tactic.split) : "",
                  tactic.occupancy > 1 ? text(" by ", tactic.occupancy) : "");
    case Algorithm::kWarp: return "mma " + tile;
    case Algorithm::kStem: return "stem";
    case Algorithm::kDepthwise: return text("depthwise ", tactic.tile_pixels);
    case Algorithm::kFp32: break;
  }
  return "fp32";
}

}  // namespace duskdet::cuda
