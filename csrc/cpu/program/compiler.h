// What sets the reference and the tuned kernels apart, as a program sees it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "cpu/narrow/filters.h"
#include "cpu/program/workspace.h"
#include "cpu/value_view.h"
#include "passes/group.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

enum class Fusion {
  kNone,
  kRowChain,      // Light convolutions and max pools, row by row, so that their maps stay in the cache.
  kWinogradPool,  // A Winograd convolution, and the 2x2 max pool of its tiles.
  kNarrowPool,    // The same for a narrow convolution.
};
using KernelGroup = Group<Fusion>;

struct BoundKernel {
  std::string kernel;
  std::function<void()> run;
};

class Compiler {
 public:
  virtual ~Compiler() = default;

  // Gives a narrow type to the values that are not stored in fp32.
  virtual void assign_types(Schedule& schedule) const = 0;

  // For `alias_channels`.
  virtual int alignment() const = 0;

  // Whether `op` can read an input whose pixels are not aligned.
  virtual bool reads_any_stride(const Op& op) const = 0;

  // For `group_ops`.
  virtual KernelGroup match(const NodeMatcher& matcher, ValueId id) const = 0;

  // `views` has one entry for each value. The step may refer to the schedule.
  virtual BoundKernel compile(const Schedule& schedule, const KernelGroup& group,
                              std::span<const ValueView> views) = 0;

  virtual void load(const NetworkInput& source, HostView<float> input) = 0;
  virtual void save(HostView<const float> output, std::span<float> nchw) = 0;

  virtual std::size_t weight_bytes() const = 0;
};

// The plain kernel of a quantised convolution or of an op on bytes. It has no `run` for any other node.
BoundKernel compile_plain_int8(const FoldedModel& model, const Schedule& schedule, ValueId id,
                               std::span<const ValueView> views, ThreadPool& pool);

std::unique_ptr<Compiler> make_reference_compiler(const FoldedModel& model, ThreadPool& pool);

// Takes the convolutions' weights out of `model`. `precision` is for those that are not quantised.
std::unique_ptr<Compiler> make_tuned_compiler(FoldedModel& model, Precision precision, NarrowUnits units,
                                              Workspace& workspace);

}  // namespace duskdet::cpu
