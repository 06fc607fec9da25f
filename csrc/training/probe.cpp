// How long a Trainer's work takes, measured on blank images.
#include <algorithm>
#include <chrono>
#include <limits>
#include <mutex>

#include "training/config/schedule.h"
#include "training/trainer.h"

namespace duskdet {
namespace {

// A mini-batch that costs what a real one does, but for its boxes. It needs no training set.
class BlankBatch {
 public:
  BlankBatch(training::Device& device, Shape shape)
      : shape_(shape), pixels_(device.allocate(shape.values() / shape.n)), truths_(shape.n) {
    const Tile tile{.image = {pixels_.address.for_kernel(), shape.size()}, .window = shape.size()};
    samples_.assign(shape.n, {.tiles = {tile}, .cut_x = shape.w, .cut_y = shape.h});
  }

  training::MiniBatch with_gradients_after(int stop_layer) const {
    return {.shape = shape_, .images = samples_, .truths = truths_, .stop_layer = stop_layer};
  }

 private:
  Shape shape_;
  training::Memory pixels_;
  std::vector<AugmentedSample> samples_;
  std::vector<training::Truths> truths_;
};

}  // namespace

double Trainer::time_step() {
  using Clock = std::chrono::steady_clock;
  constexpr int kMaxRuns = 4;
  constexpr double kEnoughSeconds = 1;
  const std::lock_guard lock(mutex_);
  const BlankBatch blank(session_.device(), usual_mini_batch_shape());
  const auto run = [&] {
    const Clock::time_point start = Clock::now();
    run_mini_batch(
        blank.with_gradients_after(last_layer_without_gradient(config_, config_.schedule.max_batches)));
    session_.loss_state_later()();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  has_stale_gradients_ = true;
  if (session_.device().is_asynchronous()) run();  // It compiles, and loads the kernels.
  double fastest = std::numeric_limits<double>::max(), total = 0;
  for (int runs = 0; runs < kMaxRuns && total < kEnoughSeconds; ++runs) {
    const double seconds = run();
    fastest = std::min(fastest, seconds);
    total += seconds;
  }
  return fastest * config_.subdivisions;
}

std::vector<training::JobProfile> Trainer::profile() {
  const std::lock_guard lock(mutex_);
  const BlankBatch blank(session_.device(), usual_mini_batch_shape());
  has_stale_gradients_ = true;
  return session_.profile(blank.with_gradients_after(last_layer_without_gradient(config_, iteration_)));
}

}  // namespace duskdet
