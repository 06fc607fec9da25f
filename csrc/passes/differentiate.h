// Turns a graph into the instructions of one forward and one backward pass, and lays out their memory.
//
// All gradients in training are stored negated, as Darknet's deltas are, so an update adds them. Each value's
// gradient is placed just as the value is, so concatenation and slicing are free in both directions.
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

// How many floats a batch norm keeps for each channel between its instructions.
inline constexpr int kBatchNormSavedRows = 5;

struct TrainingInstruction {
  enum class Kind {
    kForward,
    kLoss,   // Output number `index`, which is `node`, gets its gradient.
    kClear,  // Zeroes `channels` of the node's gradient from channel `index`, where no instruction has
             // written.
    kBackwardWeights,  // Adds to the gradients of the node's parameters.
    kBackward,         // Passes the node's gradient on to its input number `index`.
    kAwaitDeferred,    // Waits for the deferred instructions.
  };

  Kind kind = Kind::kForward;
  ValueId node = 0;
  int index = 0, channels = 0;
  bool accumulate = false;   // An earlier instruction has written the same gradient.
  bool is_deferred = false;  // It may run beside later ones. What it reads stays until it is awaited.
};

struct TrainingRequest {
  Shape input;
  std::span<const ValueId> outputs;
  std::span<const LayerRules> layers;
  int stop_layer = -1;  // Neither this layer nor an earlier one gets a gradient.
  bool input_gradient = false;
  ValueType type;                       // Of every value and its gradient.
  std::size_t input_scratch_bytes = 0;  // Wanted before the first instruction.
  bool defers_weight_gradients = false;
};

// Offsets are in bytes, within one arena.
struct TrainingPlan {
  struct Offsets {
    std::size_t value = 0, gradient = 0;
    int stride = 0;
    std::size_t saved = 0;  // What the node's later instructions need of its earlier ones.
  };

  Schedule schedule;  // Only BatchNorm and Activate have an activation.
  std::vector<TrainingInstruction> instructions;
  std::vector<Offsets> offsets;
  std::vector<std::size_t> loss_scratch;  // For each output: a float for each of its values.
  std::size_t input_scratch = 0, bytes = 0;
};

TrainingPlan differentiate(const Graph& graph, const TrainingRequest& request);

// The parameters of an op, its rolling statistics included.
std::vector<ParameterId> parameters_of(const Op& op);

}  // namespace duskdet
