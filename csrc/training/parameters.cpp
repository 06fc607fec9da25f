#include "training/parameters.h"

#include <algorithm>
#include <cmath>

namespace duskdet::training {
namespace {

UpdateRule rule_for(const Parameter& parameter, const LayerRules& layer, const Optimizer& optimizer) {
  using enum Parameter::Role;
  using enum UpdateRule::Kind;
  if (parameter.role == kConstant) return {};
  if (parameter.role == kMean || parameter.role == kVariance) return {.kind = kRolling, .uses = 0};
  const bool adam = optimizer.method == Optimizer::Method::kAdam && layer.convolutional,
             weights = parameter.role == kWeights;
  return {.kind = optimizer.method == Optimizer::Method::kAdamW ? kAdamW
                  : adam                                        ? kAdam
                                                                : kMomentum,
          .rate = layer.rate,
          .first_update = layer.first_update,
          .max_value = weights ? layer.clip : FLT_MAX,
          .max_velocity = parameter.role == kShortcutWeights ? 1 : FLT_MAX,
          .decays = adam || weights,
          .averaged = optimizer.ema_decay != 0 && (layer.convolutional || optimizer.ema_ramp > 0)};
}

bool rolls(const UpdateRule& rule) { return rule.kind == UpdateRule::Kind::kRolling && rule.uses > 0; }

}  // namespace

Parameters::Parameters(Device& device, const Graph& graph, const TrainingConfig& config, bool scales_loss)
    : device_(device), scales_loss_(scales_loss), max_gradient_norm_(config.optimizer.max_gradient_norm) {
  std::vector<int> rule_of_block;
  for (const Parameter& parameter : graph.parameters) {
    offsets_.push_back(std::ssize(rule_of_block) * kParameterBlock);
    counts_.push_back(parameter.count);
    rule_of_block.insert(rule_of_block.end(), ceil_div<std::int64_t>(parameter.count, kParameterBlock),
                         static_cast<int>(rules_.size()));
    rules_.push_back(rule_for(parameter, config.layers[parameter.layer], config.optimizer));
  }
  for (const Node& node : graph.nodes) {
    if (const auto* norm = std::get_if<BatchNorm>(&node.op);
        norm && !config.layers[node.layer].fixed_statistics) {
      rules_[norm->variance].uses = ++rules_[norm->mean].uses;
    }
  }
  const std::int64_t count = std::ssize(rule_of_block) * kParameterBlock;
  const auto buffer = [&](bool wanted = true) {
    return wanted ? keep(device.allocate((count + kParameterBlock) * sizeof(float))) : Address{};
  };
  buffers_ = {buffer(),
              buffer(),
              buffer(),
              buffer(config.optimizer.keeps_squares()),
              buffer(config.optimizer.ema_decay != 0),
              offsets_,
              count};
  device_rules_ = keep(device.allocate_copy(rules_));
  rule_of_block_ = keep(device.allocate_copy(rule_of_block));
  loss_state_ = keep(device.allocate(sizeof(LossState)));
  set_loss_scale(kMaxLossScale);
}

Update Parameters::update(Address batch_info) const {
  return {buffers_, device_rules_, rule_of_block_, batch_info, loss_state_, scales_loss_, max_gradient_norm_};
}

ParameterValues Parameters::read(Address buffer) const {
  std::vector<float> flat(buffers_.count);
  device_.download(buffer, std::as_writable_bytes(std::span(flat)));
  ParameterValues values;
  for (std::size_t id = 0; id < offsets_.size(); ++id) {
    values.emplace_back(flat.begin() + offsets_[id], flat.begin() + offsets_[id] + counts_[id]);
  }
  return values;
}

void Parameters::write(const ParameterValues& values, Address buffer) {
  std::vector<float> flat(buffers_.count);
  for (std::size_t id = 0; id < offsets_.size(); ++id)
    std::ranges::copy(values[id], flat.begin() + offsets_[id]);
  device_.upload(std::as_bytes(std::span(flat)), buffer);
}

void Parameters::clear_gradients() {
  const std::vector<float> zeros(buffers_.count + 1);
  device_.upload(std::as_bytes(std::span(zeros)), buffers_.gradients);
}

bool Parameters::has_rolling_statistics() const { return std::ranges::any_of(rules_, rolls); }

void Parameters::read_statistics(int mini_batches, ParameterValues& values) const {
  const ParameterValues sums = read(buffers_.gradients);
  for (std::size_t id = 0; id < rules_.size(); ++id) {
    if (!rolls(rules_[id])) continue;
    // Each use of the statistic has added it with its `rolling_weight`.
    const double total_weight = mini_batches * (1 - std::pow(double{kRollingDecay}, rules_[id].uses));
    std::ranges::transform(sums[id], values[id].begin(),
                           [&](float sum) { return static_cast<float>(sum / total_weight); });
  }
}

float Parameters::largest_magnitude(const ParameterValues& values) const {
  float largest = 0;
  for (std::size_t id = 0; id < rules_.size(); ++id) {
    if (rules_[id].kind == UpdateRule::Kind::kRolling) continue;
    for (const float value : values[id]) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

float Parameters::loss_scale() const {
  LossState loss_state;
  device_.download(loss_state_, std::as_writable_bytes(std::span(&loss_state, 1)));
  return loss_state.loss_scale;
}

void Parameters::set_loss_scale(float scale) {
  const LossState loss_state{.loss_scale = scales_loss_ ? scale : 1};
  device_.upload(std::as_bytes(std::span(&loss_state, 1)), loss_state_);
}

}  // namespace duskdet::training
