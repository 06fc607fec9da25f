// What each algorithm's files offer to convolution.cpp.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "convolution/filters.h"
#include "convolution/task.h"
#include "device/features.h"
#include "device/launch.h"

namespace duskdet::cuda {

inline constexpr int kStemTaps = 12;

// Of tactics with their estimated times.
inline std::vector<Tactic> best_first(std::vector<std::pair<double, Tactic>> ranked) {
  std::ranges::sort(ranked);
  std::vector<Tactic> tactics;
  for (const auto& [time, tactic] : ranked) tactics.push_back(tactic);
  return tactics;
}

std::vector<Tactic> warpgroup_tactics(const ConvolutionTask& task,
                                      const DeviceProperties& device);  // May be empty.
std::vector<Tactic> warp_tactics(const ConvolutionTask& task, const DeviceProperties& device,
                                 Features features);
std::vector<Tactic> depthwise_tactics(const ConvolutionTask& task, const DeviceProperties& device);

Launch convolve_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const DeviceProperties& device);
Launch convolve_by_warps(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                         const DeviceProperties& device);
Launch convolve_bytes_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic,
                                    const PackedFilters& filters, const DeviceProperties& device);
Launch convolve_bytes_by_warps(const ConvolutionTask& task, const Tactic& tactic,
                               const PackedFilters& filters, const DeviceProperties& device);
Launch convolve_stem(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device);
Launch convolve_depthwise(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters);
Launch convolve_fp32(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device);

}  // namespace duskdet::cuda
