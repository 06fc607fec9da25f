// Trains a Darknet model on any device.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/os/process.h"
#include "darknet/weights.h"
#include "training/sampling/sampler.h"

namespace duskdet {

struct TrainerOptions {
  BackendOptions backend;
  training::ProcessGroup group;
  bool clear = false;  // Count from 0, whatever the weights have seen.
  std::uint64_t seed = 0;
  std::int64_t image_cache_bytes = -1;  // -1: the device's `room_for_images`.
};

struct StepReport {
  std::int64_t iteration = 0;
  float loss = 0, rate = 0;
  Size size;
  bool has_exploded = false;
};

// All that an exact resume needs but the seed.
struct TrainerState {
  std::int64_t iteration = 0, seen = 0;
  float loss_scale = 1;
  std::map<std::string, std::vector<float>> buffers;  // Each in the order of a weights file.
};

struct AugmentedBatch {
  Shape shape;
  std::vector<float> images;  // NCHW
  std::vector<training::Truths> truths;
};

// Between arrays by parameter and one array in the order of a weights file. Other parameters are left
// neutral.
std::vector<float> in_file_order(const darknet::Model& model, const ParameterValues& values);
ParameterValues from_file_order(const darknet::Model& model, std::span<const float> stored);

// Calls from several threads take turns.
class Trainer {
 public:
  Trainer(std::shared_ptr<const darknet::Model> model, const std::optional<std::filesystem::path>& weights,
          const TrainerOptions& options);

  const darknet::Model& model() const { return *model_; }
  const TrainingConfig& config() const { return config_; }
  int loaded_layers() const { return loaded_layers_; }
  float rate(std::int64_t iteration) const;
  std::string description();
  std::int64_t iteration();
  bool has_average();
  std::size_t peak_bytes();
  bool borrows_images() { return session_.device().can_borrow(); }

  // One update on this rank's images, in NCHW order. It waits for the result.
  StepReport step_on(Shape shape, std::span<const float> images, std::span<const training::Truths> truths);

  void set_labels(std::vector<training::Truths> labels);
  bool cache_image(int index, const training::HostImage& image);
  std::vector<int> missing_images(std::int64_t iteration);

  // Queues one update on an augmented batch, and returns the reports that have become ready.
  std::vector<StepReport> step(const training::HostImages& images);
  std::vector<StepReport> finish();
  AugmentedBatch augment(std::int64_t iteration, const training::HostImages& images);

  // Gives the images of these numbers.
  using ImageSource = std::function<training::HostImages(const std::vector<int>&)>;

  // The weights to detect with: with `ema_ramp`, their average. Batch norm's statistics are measured anew on
  // at least so many samples, except in frozen layers. The training goes on as if nothing had happened.
  darknet::Weights snapshot(int samples, const ImageSource& load);

  // The seconds of an iteration at the cfg's size, without its update. These two train nothing.
  double time_step();
  std::vector<training::JobProfile> profile();

  void save_weights(const std::filesystem::path& path, bool average);
  TrainerState state();
  void restore(const TrainerState& state);

 private:
  struct DrawnBatch {
    Shape shape;
    std::vector<AugmentedSample> samples;
    std::vector<training::Truths> truths;
  };

  struct Pending {
    StepReport report;
    std::function<training::LossState()> state;

    StepReport wait();
  };

  using ImagesFrom = std::function<decltype(training::MiniBatch::images)(int first, int count)>;

  int rank_batch_size() const { return config_.batch / group_.ranks; }
  Shape mini_batch_shape(std::int64_t done) const;
  const Sampler& sampler() const;
  Shape usual_mini_batch_shape() const;
  std::vector<int> missing_among(std::int64_t iteration, int first, int count) const;
  DrawnBatch draw(std::int64_t iteration, int first, int count, Shape shape,
                  const training::HostImages& images);
  DrawnBatch draw_rank_batch(std::int64_t iteration, const training::HostImages& images);
  void run_mini_batch(const training::MiniBatch& batch);
  void clear_stale_gradients();
  darknet::Weights read_weights(bool average);
  void queue_statistics(int mini_batches, const ImageSource& load);
  Pending queue_update(Shape mini_batch, const ImagesFrom& images, std::span<const training::Truths> truths);
  std::vector<StepReport> collect(std::size_t left_pending);
  std::map<std::string, training::Address> state_buffers();

  std::shared_ptr<const darknet::Model> model_;
  TrainingConfig config_;
  training::ProcessGroup group_;
  std::uint64_t seed_;
  std::int64_t image_cache_bytes_;
  int loaded_layers_ = 0;
  std::int64_t iteration_ = 0, seen_ = 0;
  float max_sound_value_ = 0;
  bool has_average_ = false;
  bool has_stale_gradients_ = false;  // From a measurement, or an update that failed part of the way.
  ForkSafeMutex mutex_;
  training::Session session_;
  std::optional<Sampler> sampler_;
  std::optional<training::ImageCache> image_cache_;
  std::vector<Pending> pending_;
};

}  // namespace duskdet
