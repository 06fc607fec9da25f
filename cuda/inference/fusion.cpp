#include "inference/fusion.h"

#include <algorithm>
#include <optional>

#include "convolution/bottleneck.h"
#include "convolution/convolution.h"
#include "ops/ops.h"

namespace duskdet::cuda {
namespace {

class Grouper {
 public:
  Grouper(const Schedule& schedule, Precision precision, const DeviceProperties& device,
          bool fuse_convolutions)
      : schedule_(schedule),
        precision_(precision),
        device_(device),
        fuse_convolutions_(fuse_convolutions),
        readers_(schedule.nodes.size()),
        read_counts_(count_readers(schedule.nodes, schedule.outputs)),
        taken_(schedule.nodes.size()) {
    for (ValueId id = 0; id < std::ssize(schedule.nodes); ++id) {
      for (const ValueId input : schedule.nodes[id].inputs) readers_[input].push_back(id);
    }
  }

  // A chain runs in the place of its last node, where its residual exists. Any other step runs in that of its
  // first.
  std::vector<Group> steps() {
    std::vector<std::optional<Group>> placed(schedule_.nodes.size());
    for (ValueId id = 0; id < std::ssize(placed); ++id) {
      if (taken_[id] || !needs_kernel(schedule_.nodes[id].op)) continue;
      Group step = group_from(id);
      for (const ValueId node : step.nodes) taken_[node] = true;
      const bool chain =
          step.kind == Group::Kind::kBottleneck || step.kind == Group::Kind::kConvolutionUpsample;
      step.access = {schedule_.nodes[id].inputs, chain ? std::vector{step.nodes.back()} : step.nodes};
      if (step.kind == Group::Kind::kBottleneck && has_residual(step.nodes.back())) {
        step.access.reads.push_back(schedule_.nodes[step.nodes.back()].inputs[1]);
      }
      const ValueId place = chain ? step.nodes.back() : id;
      placed[place] = std::move(step);
    }
    std::vector<Group> steps;
    for (std::optional<Group>& step : placed) {
      if (step) steps.push_back(std::move(*step));
    }
    return steps;
  }

 private:
  template <class T>
  const T* op_of(ValueId id) const {
    return id < 0 ? nullptr : std::get_if<T>(&schedule_.nodes[id].op);
  }
  ValueId input_of(ValueId id) const { return schedule_.nodes[id].inputs[0]; }
  int input_channels(ValueId id) const { return schedule_.shapes[input_of(id)].c; }
  bool has_residual(ValueId id) const { return schedule_.nodes[id].inputs.size() > 1; }

  // The node that alone reads `id`, as its first input; else -1.
  ValueId sole_reader(ValueId id) const {
    const bool sole = read_counts_[id] == 1 && readers_[id].size() == 1;
    return sole && input_of(readers_[id][0]) == id ? readers_[id][0] : -1;
  }

  Group group_from(ValueId id) const {
    if (is_spp_level(id)) {
      Group step{Group::Kind::kSpp};
      for (const ValueId reader : readers_[input_of(id)]) {
        if (!taken_[reader] && is_spp_level(reader) && step.nodes.size() < kMaxSppLevels)
          step.nodes.push_back(reader);
      }
      return step;
    }
    const Convolution* op = op_of<Convolution>(id);
    if (!op || !fuse_convolutions_ || has_residual(id) || !is_fusable(op->activation)) return {.nodes = {id}};
    const ValueId next = sole_reader(id);
    if (begins_projection(id)) return {Group::Kind::kBottleneck, {id, next}};
    if (suits_expansion(*op, input_channels(id)) && begins_projection(next)) {
      return {Group::Kind::kBottleneck, {id, next, sole_reader(next)}};
    }
    if (upsamples(next)) return {Group::Kind::kConvolutionUpsample, {id, next}};
    for (const ValueId other : readers_[input_of(id)]) {
      if (other > id && !taken_[other] && can_fuse_horizontally(id, other))
        return {Group::Kind::kHorizontal, {id, other}};
    }
    return {.nodes = {id}};
  }

  bool is_spp_level(ValueId id) const {
    const Pool* op = op_of<Pool>(id);
    return op && suits_spp(*op, schedule_.shapes[input_of(id)], schedule_.shapes[id], device_);
  }

  // Whether `id` is a depthwise convolution that feeds a projection.
  bool begins_projection(ValueId id) const {
    const Convolution* op = op_of<Convolution>(id);
    if (!op || precision_ == Precision::kFp32 || has_residual(id) ||
        !suits_bottleneck_middle(*op, input_channels(id)))
      return false;
    const Convolution* projection = op_of<Convolution>(sole_reader(id));
    return projection && suits_projection(*projection);
  }

  bool upsamples(ValueId id) const {
    const Upsample* op = op_of<Upsample>(id);
    return op && op->stride == 2 && op->scale == 1;
  }

  bool can_fuse_horizontally(ValueId first, ValueId second) const {
    const auto is_plain = [&](ValueId id) {
      const Convolution* op = op_of<Convolution>(id);
      return op && op->groups == 1 && op->window == Window{} && !has_residual(id) &&
             !upsamples(sole_reader(id));
    };
    return is_plain(first) && is_plain(second) && op_of<Convolution>(first)->filters % kFilterBand == 0 &&
           op_of<Convolution>(first)->activation == op_of<Convolution>(second)->activation;
  }

  const Schedule& schedule_;
  Precision precision_;
  const DeviceProperties& device_;
  bool fuse_convolutions_;
  std::vector<std::vector<ValueId>> readers_;
  std::vector<int> read_counts_;  // These count the schedule's outputs too.
  std::vector<bool> taken_;
};

}  // namespace

std::vector<Group> group_ops(const Schedule& schedule, Precision precision, const DeviceProperties& device,
                             bool fuse_convolutions) {
  return Grouper(schedule, precision, device, fuse_convolutions).steps();
}

}  // namespace duskdet::cuda
