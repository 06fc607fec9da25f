// From a group of convolutions to its kernels: the tasks, their choices and their packed filters.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "inference/lowering.h"

namespace duskdet::cuda {

// Convolutions that are computed as one product.
struct Product {
  std::vector<Convolution> ops;
  ConvolutionTask task;
  PackedFilters filters;
};

// One kernel's convolutions, as they are to be computed.
struct PlannedConvolution : Product {
  Tensor residual;
  bool needs_epilogue = false;  // The kernel leaves activations and residual to another.
  std::optional<Product> follower;
  Choice choice;
};

std::size_t workspace_bytes_of(std::span<const PlannedConvolution> kernels);

class ConvolutionPlanner {
 public:
  ConvolutionPlanner(DeviceModel& model, const Schedule& schedule, std::span<const Tensor> tensors)
      : model_(model),
        schedule_(schedule),
        tensors_(tensors),
        readers_(count_readers(schedule.nodes, schedule.outputs)) {}

  ConvolutionTask task_of(ValueId id) const;

  // One kernel, or two where a convolution and its followers are faster apart.
  std::vector<PlannedConvolution> plan(const KernelGroup& group);

  BoundKernel bind(std::span<const PlannedConvolution> kernels, const DeviceBuffer& workspace) const;

 private:
  PlannedConvolution describe(Fusion kind, std::span<const ValueId> nodes) const;
  std::vector<PlannedConvolution> plan_followed(const KernelGroup& group);
  PlannedConvolution with_choice(PlannedConvolution planned);
  double time(std::span<const PlannedConvolution> kernels) const;

  DeviceModel& model_;
  const Schedule& schedule_;
  std::span<const Tensor> tensors_;
  std::vector<int> readers_;
};

}  // namespace duskdet::cuda
