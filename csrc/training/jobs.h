// What a device can be asked to do in training, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "graph/ops.h"
#include "training/address.h"
#include "training/kernels/augment.h"
#include "training/loss/slot.h"
#include "training/update_rules.h"

namespace duskdet::training {

// What changes from one mini-batch to the next. Kernels read it from memory, so they are compiled only once.
struct MiniBatchInfo {
  std::uint64_t dropout_key = 0;
  std::int64_t images_seen = 0;
  int later_mini_batches = 0;  // Of this iteration, over all ranks.
  float loss_weight = 1;
  UpdateSettings update;
};

// What the device carries from one iteration to the next.
struct LossState {
  float loss = 0;  // Of the last one.
  float loss_scale = 1;
  int overflowed = 0;
  int has_exploded = 0;
  float clip_factor = 1;  // What brings the gradient's norm down to its limit.
};

// Where the host puts a mini-batch.
struct DeviceBatch {
  Address batch_info;   // MiniBatchInfo
  Address samples;      // AugmentedSample[images]
  Address first_truth;  // int[images + 1]
  Address truths;       // Truth[]
};

// Each array of parameters starts a block, at the same offset in each of these buffers of floats.
inline constexpr int kParameterBlock = 32;

struct ParameterBuffers {
  Address values, gradients;
  Address velocity;  // Or Adam's mean.
  Address squares;   // Only with Adam.
  Address average;   // Only with a moving average.
  std::span<const std::int64_t> offsets;
  std::int64_t count = 0;  // The iteration's loss is summed in `gradients` too, at this offset.

  Address value(ParameterId id) const { return values + offsets[id] * sizeof(float); }
  Address gradient(ParameterId id) const { return gradients + offsets[id] * sizeof(float); }
  Address loss() const { return gradients + count * sizeof(float); }
};

// A node of the graph, with its memory.
struct BoundNode {
  Op op;
  int number = 0;
  std::vector<Tensor> inputs, input_gradients;
  Tensor output, gradient;
  Address saved, batch_info;
  ParameterBuffers parameters;
  bool fixed_statistics = false;
  int uses = 1, later_uses = 0;  // Of a batch norm's statistics, which several layers may share.
};

struct Forward : BoundNode {
  // A convolution measures its results for the batch norm that runs next, as a GPU can do both in one pass.
  std::optional<BoundNode> measures_for;
  bool is_measured = false;
};

// Adds to the gradients of the node's parameters. It comes before the node's Backward jobs.
struct BackwardWeights : BoundNode {
  bool is_deferred = false;  // It may run beside later jobs, up to the next AwaitDeferred.
};

struct AwaitDeferred {};

struct Backward : BoundNode {
  int input = 0;
  bool accumulate = false;

  const Tensor& target() const { return input_gradients[input]; }
};

struct Clear {
  Tensor tensor;
};

// Between a tensor and floats in NCHW order.
struct Import {
  Address planar;
  Tensor tensor;
  bool accumulate = false;
};

struct Export {
  Tensor tensor;
  Address planar;
};

struct Augment {
  DeviceBatch device_batch;
  Tensor input;
  bool blurs = false;
  Address scratch;  // If it blurs: room for two more inputs.
};

// Writes a head's gradients, times the loss scale, and adds its cost to the iteration's loss.
struct Loss {
  TrainedHead head;
  DeviceBatch device_batch;
  Tensor input, gradient;
  bool accumulate = false;
  Address scratch, loss_state, total;
};

// What the truths of a mini-batch have picked under task-aligned assignment.
struct PickTable {
  AlignedRules rules;
  Address target_sum;  // float
  Address picks;       // Picks[], one for each truth.
};

// The truths pick among a head's slots. All heads do this, in order, before any has its AlignedLoss.
struct Assign {
  TrainedHead head;
  DeviceBatch device_batch;
  Tensor input;
  PickTable table;
  int first_slot = 0;  // The number of slots in earlier heads.
  bool is_last = false;
};

struct AlignedLoss : Loss {
  PickTable table;
  int first_slot = 0;
};

// Sums floats over the ranks. It may run beside later jobs, up to the Update.
struct AllReduce {
  Address data;
  std::int64_t count = 0;
};

// Changes the parameters, empties their gradients, and moves the loss to the LossState.
struct Update {
  ParameterBuffers parameters;
  Address rules;          // UpdateRule[]
  Address rule_of_block;  // int[]
  Address batch_info, loss_state;
  bool scales_loss = false;
  float max_gradient_norm = 0;
};

using Job = std::variant<Forward, BackwardWeights, AwaitDeferred, Backward, Clear, Import, Export, Augment,
                         Loss, Assign, AlignedLoss, AllReduce, Update>;

}  // namespace duskdet::training
