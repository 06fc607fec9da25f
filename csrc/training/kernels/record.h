// Hands a job's kernels to a launcher.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "training/kernels/aligned_loss.h"
#include "training/kernels/batch_norm.h"
#include "training/kernels/channels.h"
#include "training/kernels/convolution.h"
#include "training/kernels/joins.h"
#include "training/kernels/loss.h"
#include "training/kernels/optimizer.h"

namespace duskdet::training {

template <class T>
concept NeedsNoKernel = std::is_same_v<T, Input> || std::is_same_v<T, Concat> || std::is_same_v<T, Slice>;

// No plan asks for these three. Any other op without its two passes fails to compile.
template <class Launcher, NeedsNoKernel Idle>
void forward(Launcher&, const Idle&, const BoundNode&) {
  throw std::logic_error("a view has no forward step");
}
template <class Launcher, NeedsNoKernel Idle>
void backward(Launcher&, const Idle&, const BoundNode&) {
  throw std::logic_error("a view has no backward step");
}
template <class Launcher, class Idle>
void backward_weights(Launcher&, const Idle&, const BoundNode&) {
  throw std::logic_error("the op has no parameters");
}

template <class Launcher>
void record(Launcher& launcher, const Forward& job) {
  std::visit([&](const auto& op) { forward(launcher, op, job); }, job.op);
}

template <class Launcher>
void record(Launcher& launcher, const BackwardWeights& job) {
  std::visit([&](const auto& op) { backward_weights(launcher, op, job); }, job.op);
}

template <class Launcher>
void record(Launcher& launcher, const Backward& job) {
  std::visit([&](const auto& op) { backward(launcher, op, job); }, job.op);
}

template <class Launcher>
void record(Launcher&, const AllReduce&) {
  throw std::logic_error("the device must sum over the ranks itself");
}

// A launcher that runs everything in order has nothing to wait for.
template <class Launcher>
void record(Launcher&, const AwaitDeferred&) {}

template <class Launcher>
void record_job(Launcher& launcher, const Job& job) {
  std::visit([&](const auto& specific) { record(launcher, specific); }, job);
}

}  // namespace duskdet::training
