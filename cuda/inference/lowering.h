// From steps to the launches that compute them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/graph.h"
#include "inference/device_model.h"
#include "inference/fusion.h"

namespace duskdet::cuda {

struct BoundKernel {
  std::string kernel;
  std::vector<Work> work;  // In order.
  bool uses_workspace = false;
};

struct LoweredProgram {
  std::vector<BoundKernel> steps;
  DeviceBuffer workspace;  // Of cuDNN's plans.
};

// `tensors` has each value's place. Chooses kernels and packs weights; tuning overwrites the steps' outputs.
LoweredProgram lower(DeviceModel& model, const Schedule& schedule, std::span<const KernelGroup> steps,
                     std::span<const Tensor> tensors);

// The time that `work` takes in a chain of dependent kernels, in seconds.
double time_in_chain(const Context& context, std::span<const Work> work);

}  // namespace duskdet::cuda
