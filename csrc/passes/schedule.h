// The part of a graph that one program runs, at one input shape.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/element_type.h"
#include "graph/graph.h"

namespace duskdet {

struct Schedule {
  std::vector<Node> nodes;  // Node 0 is the Input. Values are numbered anew.
  std::vector<Shape> shapes;
  std::vector<ValueType> types = {ValueType{}};
  std::vector<ValueId> outputs;

  // Appends a node and works out its shape. Without `type`, it takes that of its first input.
  ValueId add(Node node, std::optional<ValueType> type = {});

  // What so many of a value's elements take.
  std::size_t bytes(ValueId value, std::int64_t elements) const {
    return static_cast<std::size_t>(elements) * bytes_of(types[value].element);
  }
};

// Just the nodes that `outputs` need, less those that do nothing at inference. Every value gets `type`,
// which a back end may then change for single values, up to the time that it aliases them.
Schedule select_for_inference(const Graph& graph, Shape input, std::span<const ValueId> outputs,
                              ValueType type = {});

// Moves each two-way sum, and each lone activation, into the epilogue of the convolution that feeds it.
void fuse_epilogues(Schedule& schedule);

}  // namespace duskdet
