// Runs a graph's training passes on one device, and keeps the programs compiled for them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "passes/differentiate.h"
#include "training/parameters.h"

namespace duskdet::training {

using Truths = std::vector<Truth>;

struct MiniBatch {
  Shape shape;
  std::variant<std::span<const AugmentedSample>, std::span<const float>>
      images;                      // To be augmented, or in NCHW order.
  std::span<const Truths> truths;  // By image.
  MiniBatchInfo batch_info;
  int stop_layer = -1;        // Neither this layer nor an earlier one gets a gradient.
  bool updates = false;       // It is this rank's last of the iteration.
  bool only_forward = false;  // It just adds batch norm's statistics to their sums.
};

// What one pass computed, for checks. Tensors are in NCHW order.
struct Trace {
  std::vector<Shape> output_shapes;
  std::vector<std::vector<float>> outputs, output_gradients;
  std::vector<float> input_gradient;
  ParameterValues parameter_gradients;
  float loss = 0;
};

struct JobProfile {
  std::string name, shapes;
  int layer = -1;
  std::vector<double> seconds;  // For each of its kernels.
};

// The graph, the heads and the config must outlive it.
class Session {
 public:
  Session(const Graph& graph, std::span<const Head> heads, const TrainingConfig& config,
          const BackendOptions& options, const ProcessGroup& group);

  Device& device() { return *device_; }
  Parameters& parameters() { return parameters_; }

  // Takes the memory for mini-batches of this shape now, so that a lack of it shows at once.
  void reserve(Shape shape, int stop_layer);

  // Queues the forward and the backward pass, and the update if it is due.
  void run(const MiniBatch& batch);

  // After the update queued last. The result waits for it.
  std::function<LossState()> loss_state_later() { return device_->download_later(parameters_.loss_state()); }

  // Times both passes, which leaves nonsense in the gradients.
  std::vector<JobProfile> profile(const MiniBatch& batch);

  // Gives the images as the network would see them, in NCHW order.
  void augment(const MiniBatch& batch, std::span<float> images);

  // One pass without an update. If the graph has no heads, `last_gradient` is the gradient of its last value.
  Trace trace(const MiniBatch& batch, std::span<const float> last_gradient);

 private:
  // Images, height, width, stop layer, augmented, updates, only forward.
  using Key = std::tuple<int, int, int, int, bool, bool, bool>;

  struct HeadTables {
    Memory anchors, mask, classes;
  };

  std::size_t blur_scratch_bytes(Shape input) const;
  TrainingPlan plan(Shape shape, int stop_layer, bool input_gradient = false);
  void grow(Memory& memory, std::size_t bytes);
  DeviceBatch load(const MiniBatch& batch);
  Job input_job(const MiniBatch& batch, const DeviceBatch& device_batch, Tensor input, Address scratch) const;
  std::vector<Job> jobs_of(const TrainingPlan& plan, const MiniBatch& batch,
                           const DeviceBatch& device_batch) const;
  void run_once(const Job& job) { device_->compile({&job, 1})(); }
  void read(const Tensor& tensor, std::span<float> values);

  const Graph& graph_;
  std::span<const Head> heads_;
  const TrainingConfig& config_;
  ElementType element_type_;  // Of every value and its gradient.
  bool is_distributed_;
  std::unique_ptr<Device> device_;
  Parameters parameters_;
  std::vector<HeadTables> tables_;
  Memory arena_, batch_memory_, planar_, picks_;
  std::map<Key, Task> programs_;  // They hold addresses in the four above.
};

}  // namespace duskdet::training
