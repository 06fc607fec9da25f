// Gathers the launches of a training program. This half of the launcher is the same for every precision.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "convolution/filters.h"
#include "device/features.h"
#include "device/graph.h"
#include "device/pointer.h"
#include "training/scratch.h"

namespace duskdet::cuda {

// Which kernels convolve.
enum class TrainingKernels { kOwn, kWithoutWarpgroups, kCudnn };

class Cudnn;
class CudnnPlan;

// What all programs of a device share.
struct DeviceState {
  const Context& context;
  Precision precision;
  Features features;
  TrainingKernels kernels;
  training::Scratch scratch;
  std::shared_ptr<Cudnn> cudnn;
};

// What must live as long as a program's graphs.
struct ProgramResources {
  std::vector<training::Memory> memory;
  std::vector<std::shared_ptr<const CudnnPlan>> plans;
  std::size_t packed_filters = 0;
};

// The work of one graph. Filters depend on the parameters alone, so they are packed on branches of their own:
// the first few while the images are augmented, the rest of the forward pass's during its first layers, and
// those of the backward pass during the forward one. Deferred jobs have one more branch.
struct Branches {
  struct Packing {
    std::vector<Work> work;
    std::optional<std::size_t> first_reader;  // In `main`.
  };

  struct Deferred {
    std::size_t after;  // It follows so much of `main`, and the deferred job before it.
    std::vector<Work> work;
  };

  std::vector<Work> main;
  Packing first_layers, forward, backward;
  std::vector<Deferred> deferred;
  std::set<std::size_t> awaits;  // The work in `main` that follows all jobs deferred before it.

  ExecutableGraph build(const Context& context) const;
};

class Recorder {
 public:
  static constexpr bool kConvolvesTurned = true, kSumsAsItConvolves = true, kConvolveAccumulates = true,
                        kHasDepthwiseWeightGradient = false;

  Recorder(DeviceState& state, Branches& branches, ProgramResources& resources)
      : state_(state), branches_(branches), resources_(resources) {}

  void record(const training::Job& job);

  training::Address scratch(training::ScratchUse use, std::size_t bytes) {
    const bool is_apart = is_deferring_ && use == training::ScratchUse::kSums;
    return state_.scratch.take(is_apart ? training::ScratchUse::kDeferredSums : use, bytes,
                               resources_.memory);
  }

  void convolve(const Convolution& op, training::Address weights, training::Address bias,
                training::Tensor input, training::Tensor output, bool accumulate);
  void convolve_turned(const Convolution& op, training::Address weights, training::Tensor input,
                       training::Tensor output, bool accumulate);
  void add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                           training::Address weight_gradients);

 protected:
  struct Moments {
    DevicePointer<float> data;
    int parts;
  };

  // Records nothing if no kernel can sum the moments as it convolves. See convolve_and_sum_moments.
  std::optional<Moments> convolve_for_moments(const Convolution& op, training::Address weights,
                                              training::Address bias, training::Tensor input,
                                              training::Tensor output);

  const DeviceProperties& properties() const { return state_.context.properties(); }
  void add(const Launch& launch) {
    (is_deferring_ ? branches_.deferred.back().work : branches_.main).emplace_back(launch);
  }
  void add_to_packing(const Launch& launch) { packing_->work.emplace_back(launch); }

 private:
  void add_convolution(const Convolution& op, const FilterSource& source, training::Tensor input,
                       training::Tensor output, bool accumulate);
  PackedFilters pack(const FilterLayout& layout, const FilterSource& source);

  DeviceState& state_;
  Branches& branches_;
  ProgramResources& resources_;
  // For the job being recorded.
  Branches::Packing* packing_ = nullptr;
  bool is_deferring_ = false;
};

// Each is compiled in a file of its own, so that they build side by side.
void record_fp32(const Recorder& recorder, const training::Job& job);
void record_fp16(const Recorder& recorder, const training::Job& job);
void record_bf16(const Recorder& recorder, const training::Job& job);

template <class T = std::byte>
DevicePointer<T> pointer_to(training::Address address) {
  return address.on_gpu<T>();
}

}  // namespace duskdet::cuda
