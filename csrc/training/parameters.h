// A model's parameters and its optimiser's state, in flat buffers on a device.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "training/config/config.h"
#include "training/device.h"

namespace duskdet::training {

class Parameters {
 public:
  Parameters(Device& device, const Graph& graph, const TrainingConfig& config, bool scales_loss);

  const ParameterBuffers& buffers() const { return buffers_; }
  const UpdateRule& rule(ParameterId id) const { return rules_[id]; }
  Address loss_state() const { return loss_state_; }
  Update update(Address batch_info) const;

  // `buffer` is one of `buffers()`.
  ParameterValues read(Address buffer) const;
  void write(const ParameterValues& values, Address buffer);

  void clear_gradients();

  bool has_rolling_statistics() const;

  // Sets those in `values` to their means over the mini-batches, each the last of its iteration, that have
  // run since the gradients were last empty.
  void read_statistics(int mini_batches, ParameterValues& values) const;

  // The largest of those that learn.
  float largest_magnitude(const ParameterValues& values) const;

  float loss_scale() const;
  void set_loss_scale(float scale);

 private:
  Address keep(Memory memory) { return memory_.emplace_back(std::move(memory)).address; }

  Device& device_;
  bool scales_loss_;
  float max_gradient_norm_;
  std::vector<std::int64_t> offsets_, counts_;
  std::vector<UpdateRule> rules_;
  std::vector<Memory> memory_;
  ParameterBuffers buffers_;
  Address device_rules_, rule_of_block_, loss_state_;
};

}  // namespace duskdet::training
