// The plainest correct version of each op: the judge of every faster kernel, on any device.
#pragma once

#include <span>

#include "core/tensor.h"
#include "core/thread_pool.h"
#include "graph/graph.h"

namespace duskdet::cpu {

struct Operands {
  std::span<const HostView<const float>> inputs;
  HostView<float> output;
  const ParameterValues& parameters;
  ThreadPool& pool;
};

// Runs an op of a folded and aliased schedule. Touches no channel beyond those of its operands.
void run_reference(const Op& op, const Operands& operands);

}  // namespace duskdet::cpu
