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

// The tactics that can run the task, likeliest to be fastest first. Never empty.
std::vector<Tactic> tactics_for(const ConvolutionTask& task, const DeviceProperties& device,
                                Features features);

// `filters` were packed in `filter_layout(task, tactic.algorithm)`. The kernel starts early, and reads them
// before it waits.
Launch convolve(const ConvolutionTask& task, const Tactic& tactic, DevicePointer<const std::byte> filters,
                const DeviceProperties& device);

std::string name_of(const Tactic& tactic);

}  // namespace duskdet::cuda
