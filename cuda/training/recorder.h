// Gathers the launches of a training program. This half of the launcher is the same for every precision.
#pragma once

#include <memory>
#include <optional>
#include <vector>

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

// The work of one graph. Filters depend on the parameters alone, so they are packed on two branches of their
// own: those of the forward pass while the images are augmented, and those of the backward pass during the
// forward one.
struct Branches {
  struct Packing {
    std::vector<Work> work;
    std::optional<std::size_t> first_reader;  // In `main`.
  };

  std::vector<Work> main;
  Packing forward, backward;

  ExecutableGraph build(const Context& context) const;
};

class Recorder {
 public:
  static constexpr bool kConvolveAccumulates = true;

  Recorder(DeviceState& state, Branches& branches, ProgramResources& resources)
      : state_(state), branches_(branches), resources_(resources) {}

  void record(const training::Job& job);

  training::Address scratch(training::ScratchUse use, std::size_t bytes) {
    return state_.scratch.take(use, bytes, resources_.memory);
  }

  void convolve(const Convolution& op, training::Address weights, training::Address bias,
                training::Tensor input, training::Tensor output, bool accumulate);
  void add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                           training::Address weight_gradients);

 protected:
  const DeviceProperties& properties() const { return state_.context.properties(); }
  void add(const Launch& launch) { branches_.main.emplace_back(launch); }
  void add_to_packing(const Launch& launch) { packing_->work.emplace_back(launch); }

 private:
  DeviceState& state_;
  Branches& branches_;
  ProgramResources& resources_;
  Branches::Packing* packing_ = nullptr;  // For the job being recorded.
};

// Each is compiled in a file of its own, so that they build side by side.
void record_fp32(const Recorder& recorder, const training::Job& job);
void record_fp16(const Recorder& recorder, const training::Job& job);
void record_bf16(const Recorder& recorder, const training::Job& job);

template <class T = std::byte>
DevicePointer<T> pointer_to(training::Address address) {
  return DevicePointer<T>::at(address.bits);
}

}  // namespace duskdet::cuda
