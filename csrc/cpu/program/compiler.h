// What sets the reference and the tuned kernels apart, as a program sees it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/view.h"
#include "cpu/program/workspace.h"
#include "passes/schedule.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

// The nodes that one step computes. Each but the last is read by the next one alone, as its first input.
using Fusion = std::vector<ValueId>;

struct BoundKernel {
  std::string kernel;
  std::function<void()> run;
};

class Compiler {
 public:
  virtual ~Compiler() = default;

  // For `alias_channels`.
  virtual int alignment() const = 0;

  // Whether `op` can read an input whose pixels are not aligned.
  virtual bool reads_any_stride(const Op& op) const = 0;

  // All the nodes that need a kernel, in an order in which they can run.
  virtual std::vector<Fusion> fuse(const Schedule& schedule) const = 0;

  // `views` has one entry for each value. The step may refer to the schedule.
  virtual BoundKernel compile(const Schedule& schedule, const Fusion& nodes,
                              std::span<const HostView<float>> views) = 0;

  virtual void load(const NetworkInput& source, HostView<float> input) = 0;
  virtual void save(HostView<const float> output, std::span<float> nchw) = 0;

  virtual std::size_t weight_bytes() const = 0;
};

std::unique_ptr<Compiler> make_reference_compiler(const FoldedModel& model, ThreadPool& pool);

// Takes the convolutions' weights out of `model`.
std::unique_ptr<Compiler> make_tuned_compiler(FoldedModel& model, Precision precision, Workspace& workspace);

}  // namespace duskdet::cpu
