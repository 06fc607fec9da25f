// What sets the reference and the tuned kernels apart, as a program sees it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "cpu/program/workspace.h"
#include "passes/group.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

enum class Fusion {
  kNone,
  kRowChain,      // Light convolutions and max pools, row by row, so that their maps stay in the cache.
  kWinogradPool,  // A Winograd convolution, and the 2x2 max pool of its tiles.
};
using KernelGroup = Group<Fusion>;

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

  // For `group_ops`.
  virtual KernelGroup match(const NodeMatcher& matcher, ValueId id) const = 0;

  // `views` has one entry for each value. The step may refer to the schedule.
  virtual BoundKernel compile(const Schedule& schedule, const KernelGroup& group,
                              std::span<const HostView<float>> views) = 0;

  virtual void load(const NetworkInput& source, HostView<float> input) = 0;
  virtual void save(HostView<const float> output, std::span<float> nchw) = 0;

  virtual std::size_t weight_bytes() const = 0;
};

std::unique_ptr<Compiler> make_reference_compiler(const FoldedModel& model, ThreadPool& pool);

// Takes the convolutions' weights out of `model`.
std::unique_ptr<Compiler> make_tuned_compiler(FoldedModel& model, Precision precision, Workspace& workspace);

}  // namespace duskdet::cpu
