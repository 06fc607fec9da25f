// Forward convolution on our own kernels: choose a tactic, pack the filters for it, and launch.
#pragma once

#include <string>
#include <vector>

#include "convolution/filters.h"
#include "convolution/task.h"
#include "device/features.h"
#include "device/launch.h"

namespace duskdet::cuda {

// Whether the stem kernel can run a convolution. It alone also takes an input whose stride is 4.
bool suits_stem(ElementType type, int channels, int groups, const Window& window);

// The tactics that can run the task, likeliest to be fastest first. There are none only if it has a follower
// or sums moments.
std::vector<Tactic> tactics_for(const ConvolutionTask& task, const DeviceProperties& device,
                                Features features);

// `filters` were packed in `filter_layout(task, tactic.algorithm)`. The kernel starts early, and reads them
// before it waits.
Launch convolve(const ConvolutionTask& task, const Tactic& tactic, DevicePointer<const std::byte> filters,
                const DeviceProperties& device);

// Whether a convolution of so many filters can have a 1x1 convolution of so many as its follower.
bool suits_follower(int filters, int follower_filters);

// Runs `follower` on the task's results in the same kernel, in fp16. The task's output may have no data.
Launch convolve_with_follower(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const ConvolutionTask& follower, const PackedFilters& follower_filters,
                              const DeviceProperties& device);

// For a task in bf16 without activation. `moments` gets the sums of the results and then those of their
// squares, each as [filter][part].
int count_moment_parts(const ConvolutionTask& task, const Tactic& tactic, const DeviceProperties& device);
Launch convolve_and_sum_moments(const ConvolutionTask& task, const Tactic& tactic,
                                const PackedFilters& filters, DevicePointer<float> moments,
                                const DeviceProperties& device);

std::string name_of(const Tactic& tactic);

}  // namespace duskdet::cuda
