#include "passes/differentiate.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "core/overloaded.h"
#include "passes/arena.h"

namespace duskdet {
namespace {

using Kind = TrainingInstruction::Kind;

template <class... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

// Takes the activation out of an op whose backward instruction would otherwise have to compute the op again.
Activation detach_activation(Op& op) {
  const auto detach = [](auto& owner) { return std::exchange(owner.activation, Activation::kLinear); };
  return std::visit(
      Overloaded{[&](Convolution& own) { return detach(own); }, [&](Add& own) { return detach(own); },
                 [&](Multiply& own) { return detach(own); }, [](auto&) { return Activation::kLinear; }},
      op);
}

ValueId append_lowered(Schedule& schedule, Node node, const LayerRules& rules) {
  const int layer = node.layer;
  if (rules.only_forward && is_one_of<Concat, Slice>(node.op)) {  // A view would pass the gradient on.
    for (ValueId& source : node.inputs) source = schedule.add({Copy{}, {source}, layer});
  }
  const Activation activation = detach_activation(node.op);
  const auto* slice = std::get_if<Slice>(&node.op);
  // A kernel that wrote whole vectors of such a slice's gradient would overwrite the channels after it.
  const bool ragged =
      slice && slice->begin % kTrainingAlignment == 0 && slice->channels % kTrainingAlignment != 0;
  const ValueId value = schedule.add(std::move(node));
  if (ragged) return schedule.add({Copy{}, {value}, layer});
  return activation == Activation::kLinear ? value : schedule.add({Activate{activation}, {value}, layer});
}

Schedule select_for_training(const Graph& graph, const TrainingRequest& request) {
  // Darknet drops values in place, so whatever reads them later finds them dropped.
  std::vector<Node> nodes = graph.nodes;
  std::vector<ValueId> successor(nodes.size());
  for (ValueId id = 0; id < std::ssize(nodes); ++id) {
    successor[id] = id;
    for (ValueId& source : nodes[id].inputs) {
      while (successor[source] != source) source = successor[source];
    }
    if (is_one_of<Dropout>(nodes[id].op)) successor[nodes[id].inputs[0]] = id;
  }
  std::vector<bool> needed(nodes.size());
  for (const ValueId output : request.outputs) needed[output] = true;
  for (std::size_t id = nodes.size(); id-- > 0;) {
    for (const ValueId source : nodes[id].inputs) needed[source] = needed[source] || needed[id];
  }
  Schedule schedule{.nodes = {nodes[0]}, .shapes = {request.input}, .types = {request.type}};
  std::vector<ValueId> renamed(nodes.size());
  for (std::size_t id = 1; id < nodes.size(); ++id) {
    if (!needed[id]) continue;
    for (ValueId& source : nodes[id].inputs) source = renamed[source];
    renamed[id] = append_lowered(schedule, nodes[id], request.layers[nodes[id].layer]);
  }
  for (const ValueId output : request.outputs) schedule.outputs.push_back(renamed[output]);
  return schedule;
}

// Writes the backward instructions, keeping track of which channels of each gradient hold something yet.
class BackwardPass {
 public:
  BackwardPass(const Graph& graph, const TrainingRequest& request, std::span<const Placement> placements,
               TrainingPlan& plan)
      : schedule_(plan.schedule),
        instructions_(plan.instructions),
        placements_(placements),
        written_(placements.size()) {
    const auto is_trainable = [&](ParameterId id) {
      return graph.parameters[id].role != Parameter::Role::kConstant;
    };
    for (const Node& node : schedule_.nodes) {
      const bool live = node.layer > request.stop_layer && !request.layers[node.layer].only_forward;
      trainable_.push_back(live && std::ranges::any_of(parameters_of(node.op), is_trainable));
      const bool passes =
          live && std::ranges::any_of(node.inputs, [&](ValueId input) { return wanted_[input]; });
      wanted_.push_back(node.inputs.empty() ? request.input_gradient : trainable_.back() || passes);
    }
  }

  void append() {
    for (int output = 0; output < std::ssize(schedule_.outputs); ++output) {
      const ValueId value = schedule_.outputs[output];
      instructions_.push_back({Kind::kLoss, value, output, 0, begin_write(value)});
    }
    for (auto id = static_cast<ValueId>(schedule_.nodes.size()); id-- > 1;) {
      const Node& node = schedule_.nodes[id];
      if (!wanted_[id] || is_one_of<Concat, Slice>(node.op) || !is_begun(id)) continue;
      complete(id);
      if (trainable_[id]) instructions_.push_back({Kind::kBackwardWeights, id});
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        if (!wanted_[node.inputs[input]]) continue;
        instructions_.push_back({Kind::kBackward, id, input, 0, begin_write(node.inputs[input])});
      }
    }
    if (wanted_[0]) complete(0);
  }

 private:
  std::span<char> written(ValueId value) {
    const Placement& placement = placements_[value];
    written_[placement.owner].resize(placement.stride);
    return std::span(written_[placement.owner]).subspan(placement.offset, schedule_.shapes[value].c);
  }

  bool is_begun(ValueId value) { return std::ranges::count(written(value), true) > 0; }

  void complete(ValueId value) {
    const std::span<char> channels = written(value);
    for (auto gap = channels.begin(); (gap = std::find(gap, channels.end(), false)) != channels.end();) {
      const auto end = std::find(gap, channels.end(), true);
      instructions_.push_back(
          {Kind::kClear, value, static_cast<int>(gap - channels.begin()), static_cast<int>(end - gap)});
      std::fill(gap, end, true);
    }
  }

  // Whether the writer must add to what is there.
  bool begin_write(ValueId value) {
    const bool begun = is_begun(value);
    if (begun) complete(value);
    std::ranges::fill(written(value), true);
    return begun;
  }

  const Schedule& schedule_;
  std::vector<TrainingInstruction>& instructions_;
  std::span<const Placement> placements_;
  std::vector<bool> trainable_, wanted_;
  std::vector<std::vector<char>> written_;  // By owner and channel.
};

// Only the update needs a convolution's weight gradient. One that is too small to fill a GPU can run beside
// the rest of the backward pass, at the cost of keeping its two tensors for longer.
void defer_weight_gradients(TrainingPlan& plan) {
  constexpr std::size_t kMaxBytesOfOne = 64 << 20, kMaxBytesKept = 256 << 20;
  std::vector<TrainingInstruction> instructions;
  std::size_t kept = 0;
  const auto await = [&] {
    if (std::exchange(kept, 0) > 0) instructions.push_back({Kind::kAwaitDeferred});
  };
  for (TrainingInstruction instruction : plan.instructions) {
    const Node& node = plan.schedule.nodes[instruction.node];
    if (instruction.kind == Kind::kBackwardWeights && is_one_of<Convolution>(node.op)) {
      const std::vector<Shape>& shapes = plan.schedule.shapes;
      const std::size_t bytes = plan.schedule.bytes(instruction.node, shapes[instruction.node].values()) +
                                plan.schedule.bytes(node.inputs[0], shapes[node.inputs[0]].values());
      instruction.is_deferred = bytes <= kMaxBytesOfOne;
      // Layers may share weights, so no two of these instructions run at once.
      if (!instruction.is_deferred || kept + bytes > kMaxBytesKept) await();
      if (instruction.is_deferred) kept += bytes;
    }
    instructions.push_back(instruction);
  }
  await();
  plan.instructions = std::move(instructions);
}

std::size_t saved_bytes(const Node& node, Shape output) {
  const std::size_t channels = round_up(output.c, kTrainingAlignment);
  const auto bytes = Overloaded{
      [&](const BatchNorm&) { return kBatchNormSavedRows * channels * sizeof(float); },
      [&](const Pool& op) {
        return op.kind == Pool::Kind::kMax ? output.pixels() * channels * sizeof(std::uint16_t) : 0;
      },
      [&](const Add& op) { return op.weights ? node.inputs.size() * channels * sizeof(float) : 0; },
      [](const auto&) { return std::size_t{0}; }};
  return std::visit(bytes, node.op);
}

// The exceptions are listed, so that the arena keeps the inputs of an op that nobody has thought about.
bool reads_inputs_again(const Op& op, Kind kind) {
  return kind == Kind::kBackwardWeights || !is_one_of<Input, Convolution, Pool, GlobalMean, Concat, Slice,
                                                      Copy, Add, Upsample, Reorg, Softmax, Dropout>(op);
}

// For each value that owns a buffer, the value whose buffer holds its gradient. Batch norm turns its gradient
// into its input's in place, where neither shares a buffer, so that one tensor fewer passes through the
// caches.
std::vector<ValueId> gradient_homes(const TrainingPlan& plan, std::span<const Placement> placements) {
  std::vector<ValueId> homes(placements.size());
  std::iota(homes.begin(), homes.end(), 0);
  std::vector<int> members(placements.size());
  for (const Placement& placement : placements) ++members[placement.owner];
  for (const TrainingInstruction& instruction : plan.instructions) {
    const Node& node = plan.schedule.nodes[instruction.node];
    if (instruction.kind != Kind::kBackward || instruction.accumulate || !is_one_of<BatchNorm>(node.op))
      continue;
    if (members[instruction.node] == 1 && members[node.inputs[0]] == 1)
      homes[node.inputs[0]] = homes[instruction.node];
  }
  return homes;
}

void lay_out(TrainingPlan& plan, std::span<const Placement> placements, const TrainingRequest& request) {
  const Schedule& schedule = plan.schedule;
  // The buffers, in order: values, gradients, saved, the outputs' scratch and the input's.
  const std::size_t nodes = schedule.nodes.size(), gradients = nodes, saved = 2 * nodes, scratch = 3 * nodes;
  std::vector<Lifetime> buffers(scratch + schedule.outputs.size() + 1,
                                {.first = std::numeric_limits<int>::max()});
  const std::vector<ValueId> homes = gradient_homes(plan, placements);
  int now = 0;
  const auto use = [&](std::size_t buffer, std::size_t bytes) {
    buffers[buffer] = {bytes, std::min(buffers[buffer].first, now), now};
  };
  const auto use_tensor = [&](std::size_t family, ValueId value) {
    const Placement& placement = placements[value];
    use(family + (family == gradients ? homes[placement.owner] : placement.owner),
        schedule.bytes(value, schedule.shapes[value].pixels() * placement.stride));
  };
  use(buffers.size() - 1, request.input_scratch_bytes);
  use_tensor(0, 0);
  std::vector<ValueId> deferred;
  for (const TrainingInstruction& instruction : plan.instructions) {
    ++now;
    if (instruction.is_deferred) deferred.push_back(instruction.node);
    if (instruction.kind == Kind::kAwaitDeferred) {
      for (const ValueId id : std::exchange(deferred, {})) {
        use_tensor(gradients, id);
        use_tensor(0, schedule.nodes[id].inputs[0]);
      }
      continue;
    }
    const Node& node = schedule.nodes[instruction.node];
    const Shape shape = schedule.shapes[instruction.node];
    if (instruction.kind != Kind::kForward) use_tensor(gradients, instruction.node);
    if (instruction.kind == Kind::kClear) continue;
    if (instruction.kind == Kind::kForward || instruction.kind == Kind::kLoss || is_one_of<Softmax>(node.op))
      use_tensor(0, instruction.node);
    if (instruction.kind == Kind::kLoss) {
      use(scratch + instruction.index, shape.values() * sizeof(float));
      continue;
    }
    use(saved + instruction.node, saved_bytes(node, shape));
    if (instruction.kind == Kind::kBackward) use_tensor(gradients, node.inputs[instruction.index]);
    if (instruction.kind == Kind::kForward || reads_inputs_again(node.op, instruction.kind)) {
      for (const ValueId input : node.inputs) use_tensor(0, input);
    }
  }
  if (request.input_gradient) use_tensor(gradients, 0);

  const ArenaPlan arena = pack_buffers(buffers);
  for (std::size_t id = 0; id < nodes; ++id) {
    const auto [owner, offset, stride] = placements[id];
    const std::size_t within = schedule.bytes(owner, offset);
    plan.offsets.push_back({arena.offsets[owner] + within, arena.offsets[gradients + homes[owner]] + within,
                            stride, arena.offsets[saved + id]});
  }
  plan.loss_scratch.assign(arena.offsets.begin() + scratch, arena.offsets.end() - 1);
  plan.input_scratch = arena.offsets.back();
  plan.bytes = arena.bytes;
}

}  // namespace

std::vector<ParameterId> parameters_of(const Op& op) {
  using Ids = std::vector<ParameterId>;
  return std::visit(
      Overloaded{
          [](const Convolution& own) { return own.bias ? Ids{own.weights, *own.bias} : Ids{own.weights}; },
          [](const BatchNorm& own) { return Ids{own.bias, own.scale, own.mean, own.variance}; },
          [](const Add& own) { return own.weights ? Ids{*own.weights} : Ids{}; },
          [](const auto&) { return Ids{}; }},
      op);
}

TrainingPlan differentiate(const Graph& graph, const TrainingRequest& request) {
  TrainingPlan plan{.schedule = select_for_training(graph, request)};
  const std::vector<Placement> placements = alias_channels(plan.schedule, kTrainingAlignment);
  for (ValueId id = 1; id < std::ssize(plan.schedule.nodes); ++id) {
    if (!is_one_of<Concat, Slice>(plan.schedule.nodes[id].op))
      plan.instructions.push_back({Kind::kForward, id});
  }
  BackwardPass(graph, request, placements, plan).append();
  if (request.defers_weight_gradients) defer_weight_gradients(plan);
  lay_out(plan, placements, request);
  return plan;
}

}  // namespace duskdet
