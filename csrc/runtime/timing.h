// What every back end's profile shares.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "passes/arena.h"
#include "runtime/backend.h"

namespace duskdet {

inline double median(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

// Counts the arithmetic of a kernel that computes `nodes`, and the fewest bytes that it must move.
inline KernelProfile describe_kernel(std::string kernel, const Schedule& schedule,
                                     std::span<const ValueId> nodes, const Access& access) {
  KernelProfile step{.kernel = std::move(kernel)};
  for (const ValueId id : nodes) {
    const Node& node = schedule.nodes[id];
    const Shape input = schedule.shapes[node.inputs[0]];
    step.layers.push_back(node.layer);
    step.flops += flops(node.op, input, schedule.shapes[id]);
    if (const auto* op = std::get_if<Convolution>(&node.op)) {
      const std::int64_t weights = std::int64_t{op->filters} * (input.c / op->groups) * op->window.taps();
      step.bytes += static_cast<double>(schedule.bytes(node.inputs[0], weights));
    }
  }
  for (const auto* touched : {&access.reads, &access.writes}) {
    for (const ValueId value : *touched)
      step.bytes += static_cast<double>(schedule.bytes(value, schedule.shapes[value].values()));
  }
  return step;
}

}  // namespace duskdet
