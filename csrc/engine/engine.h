// Runs a Darknet model on any back end.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/limits.h"
#include "core/os/process.h"
#include "darknet/model.h"
#include "engine/batching.h"
#include "engine/device_choice.h"
#include "runtime/backend.h"
#include "runtime/program_cache.h"

namespace duskdet {

// Folds a model's weights for inference.
FoldedModel fold_for_inference(const darknet::Model& model, ParameterValues values);
FoldedModel load_for_inference(const darknet::Model& model, const std::filesystem::path& weights);

// Makes a folded model ready for the precision int8.
void apply_calibration(FoldedModel& folded, const darknet::Model& model,
                       std::span<const LayerCalibration> calibration);

// The graph's values for a caller's layer numbers.
std::vector<ValueId> values_of_layers(const darknet::Model& model, std::span<const int> layers);

// Calls from several threads take turns.
class Engine {
 public:
  Engine(std::shared_ptr<const darknet::Model> model, FoldedModel folded, const BackendOptions& options,
         OnOverflow on_overflow = OnOverflow::kThrow);

  // `backend` was made with `options`.
  Engine(std::shared_ptr<const darknet::Model> model, std::unique_ptr<Backend> backend,
         const BackendOptions& options, OnOverflow on_overflow);

  const darknet::Model& model() const { return *model_; }
  int gpu() const { return gpu_; }
  Precision precision() const { return precision_; }
  std::string description();
  std::uintptr_t input_stream() const { return backend_->input_stream(); }
  void wait_for_stream(void* stream) const { backend_->wait_for_stream(stream); }
  std::shared_ptr<void> make_current() const { return backend_->make_current(); }
  std::size_t cached_programs();

  // The error that made the engine switch to fp32. Only one caller gets it, to warn its user.
  std::optional<std::string> take_overflow();

  std::vector<Shape> output_shapes(Shape input, std::span<const int> layers) const;

  // Tensors are NCHW. `outputs` have the sizes that `output_shapes` gives.
  void forward(Shape input, std::span<const float> values, std::span<const int> layers,
               std::span<const std::span<float>> outputs);

  // Each image's detections, best first, from one batch of exactly this shape.
  std::vector<Detections> detect(Shape input, const NetworkInput& source, const DecodeOptions& options);

  // The same for any number of images, resized to `input`. A batch that memory cannot hold is halved, from
  // then on.
  std::vector<Detections> detect_images(const ImageBatch& images, Size input, const DecodeOptions& options);

  // How many images `detect_images` runs at once, and so how many are worth gathering for a call.
  int batch_size(Size input) const { return std::min<int>(batch_policy_.full_size(input), max_batch_); }

  Profile profile(Shape input, int repeats);

 private:
  std::vector<Shape> checked_shapes(Shape input) const;

  // Calls work(program) with the lock held, and once more after a switch to fp32.
  template <class Work>
  auto with_program(Shape input, std::span<const ValueId> outputs, const Work& work);

  std::shared_ptr<const darknet::Model> model_;
  std::vector<ValueId> default_outputs_;
  int gpu_;
  OnOverflow on_overflow_;
  BatchPolicy batch_policy_;
  std::atomic<int> max_batch_ = limits::kBatch;
  std::atomic<Precision> precision_;
  std::string overflow_;  // Written once, before the flag is set.
  std::atomic<bool> overflow_untold_ = false;
  ForkSafeMutex mutex_;
  std::unique_ptr<Backend> backend_;
  ProgramCache programs_;  // After the back end, which must outlive them.
};

}  // namespace duskdet
