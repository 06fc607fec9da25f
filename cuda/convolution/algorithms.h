// What each algorithm's files offer to convolution.cpp.
#pragma once

#include <vector>

#include "convolution/filters.h"
#include "convolution/task.h"
#include "device/launch.h"

namespace duskdet::cuda {

inline constexpr int kStemChannels = 4, kStemTaps = 12;

std::vector<Tactic> warpgroup_tactics(const ConvolutionTask& task,
                                      const DeviceProperties& device);  // May be empty.
std::vector<Tactic> warp_tactics(const ConvolutionTask& task, const DeviceProperties& device);
std::vector<Tactic> depthwise_tactics(const ConvolutionTask& task, const DeviceProperties& device);

Launch convolve_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const DeviceProperties& device);
Launch convolve_by_warps(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters);
Launch convolve_stem(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device);
Launch convolve_depthwise(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters);
Launch convolve_fp32(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device);

}  // namespace duskdet::cuda
