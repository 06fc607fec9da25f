// Runs a Darknet model on any back end.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/os/process.h"
#include "darknet/model.h"
#include "runtime/backend.h"
#include "runtime/program_cache.h"

namespace duskdet {

// Reads a model's weights, and folds them for inference.
FoldedModel load_for_inference(const darknet::Model& model, const std::filesystem::path& weights);

// The graph's values for a caller's layer numbers.
std::vector<ValueId> values_of_layers(const darknet::Model& model, std::span<const int> layers);

// Calls from several threads take turns.
class Engine {
 public:
  Engine(std::shared_ptr<const darknet::Model> model, FoldedModel folded, const BackendOptions& options);

  const darknet::Model& model() const { return *model_; }
  int gpu() const { return gpu_; }
  std::string description() const { return backend_->description(); }
  std::uintptr_t input_stream() const { return backend_->input_stream(); }
  std::shared_ptr<void> make_current() const { return backend_->make_current(); }
  std::size_t cached_programs();

  std::vector<Shape> output_shapes(Shape input, std::span<const int> layers) const;

  // Tensors are NCHW. `outputs` have the sizes that `output_shapes` gives.
  void forward(Shape input, std::span<const float> values, std::span<const int> layers,
               std::span<const std::span<float>> outputs);

  // Each image's detections, best first.
  std::vector<Detections> detect(Shape input, const NetworkInput& source, const DecodeOptions& options);

  Profile profile(Shape input, int repeats);

 private:
  std::vector<Shape> checked_shapes(Shape input) const;
  Program& program(Shape input, std::span<const ValueId> outputs);

  std::shared_ptr<const darknet::Model> model_;
  std::vector<ValueId> default_outputs_;
  int gpu_;
  ForkSafeMutex mutex_;
  std::unique_ptr<Backend> backend_;
  ProgramCache programs_;  // After the back end, which must outlive them.
};

}  // namespace duskdet
