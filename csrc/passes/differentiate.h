// Turns a graph into the steps of one forward and one backward pass, and lays out their memory.
//
// A delta is minus the gradient of the loss. Each value's delta is placed just as the value is, so
// concatenation and slicing are free in both directions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "passes/layer_rules.h"
#include "passes/schedule.h"

namespace duskdet {

// Strides and first channels are multiples of this, except in what a Copy or a clearing touches.
inline constexpr int kTrainingAlignment = 8;

// How many floats a batch norm keeps for each channel between its steps.
inline constexpr int kBatchNormMemoRows = 5;

struct TrainingStep {
  enum class Kind {
    kForward,
    kLoss,      // Output number `index`, which is `node`, gets its delta.
    kClear,     // Zeroes `channels` of the node's delta from channel `index`, where no step has written.
    kLearn,     // Adds to the deltas of the node's parameters.
    kBackward,  // Passes the node's delta on to its input number `index`.
  };

  Kind kind = Kind::kForward;
  ValueId node = 0;
  int index = 0, channels = 0;
  bool accumulate = false;  // An earlier step has written the same delta.
};

struct TrainingRequest {
  Shape input;
  std::span<const ValueId> outputs;
  std::span<const LayerRules> layers;
  int cut = -1;  // Neither this layer nor an earlier one gets a delta.
  bool input_delta = false;
  std::size_t value_bytes = sizeof(float);
  std::size_t input_scratch_bytes = 0;  // Wanted before the first step.
};

// Offsets are in bytes, within one arena.
struct TrainingPlan {
  struct Place {
    std::size_t value = 0, delta = 0;
    int stride = 0;
    std::size_t memo = 0;  // What the node's later steps need of its earlier ones.
  };

  Schedule schedule;  // Only BatchNorm and Activate have an activation.
  std::vector<TrainingStep> steps;
  std::vector<Place> places;
  std::vector<std::size_t> loss_scratch;  // For each output: a float for each of its values.
  std::size_t input_scratch = 0, bytes = 0;
};

TrainingPlan differentiate(const Graph& graph, const TrainingRequest& request);

// The parameters of an op, its rolling statistics included.
std::vector<ParameterId> parameters_of(const Op& op);

}  // namespace duskdet
