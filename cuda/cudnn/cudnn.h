// Convolution by cuDNN 9's graph API. It computes the bare sums: our own kernel then adds bias, activation
// and residual, and watches for overflow. That also keeps cuDNN's slow run-time compiler out of it.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "convolution/filters.h"
#include "device/graph.h"

namespace duskdet::cuda {

// The version of the cuDNN headers that the build used; empty with CUDNN=OFF.
std::string cudnn_header_version();

// Made for a task's exact shapes and strides. It must outlive the graphs that hold its calls.
class CudnnPlan {
 public:
  virtual ~CudnnPlan() = default;

  virtual std::size_t workspace_bytes() const = 0;

  // Empty if cuDNN cannot write this plan down.
  virtual std::string serialized() const = 0;

  // `filters` are in `cudnn_filter_layout`.
  virtual LibraryCall call(const ConvolutionTask& task, const PackedFilters& filters,
                           DevicePointer<std::byte> workspace) const = 0;
};

// It outlives its plans.
class Cudnn {
 public:
  virtual ~Cudnn() = default;

  virtual std::string version() const = 0;

  // Up to `max_count` plans, in the order of cuDNN's heuristics. All are deterministic and sum in true fp32.
  virtual std::vector<std::shared_ptr<const CudnnPlan>> plans_for(const ConvolutionTask& task,
                                                                  int max_count) = 0;

  // Null if this cuDNN does not accept the text.
  virtual std::shared_ptr<const CudnnPlan> restore(const std::string& serialized) = 0;
};

// Throws a DeviceError that says what is missing.
std::unique_ptr<Cudnn> open_cudnn(const Context& context, std::span<const std::filesystem::path> folders);

}  // namespace duskdet::cuda
