#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>

#include "core/os/process.h"
#include "device/properties.h"
#include "device/status.h"

namespace duskdet::cuda {

// Where a handle was made, so that it can be freed there from any thread.
class Origin {
 public:
  Origin();

  // In a forked child, where the handle is the parent's, it does nothing. It runs during unwinding too.
  template <class Free>
  void free(const Free& free_it) const noexcept {
    if (generation_ != fork_generation()) return;
    void* const previous = swap_driver_context(driver_context_);
    free_it();
    swap_driver_context(previous);
  }

 private:
  static void* swap_driver_context(void* wanted);

  int generation_ = fork_generation();
  void* driver_context_;
};

template <auto destroy>
struct Destroy {
  Origin origin;

  void operator()(auto handle) const noexcept {
    origin.free([&] { destroy(handle); });
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Stream make_stream();
Event make_event(unsigned flags = cudaEventDisableTiming);

// One user's hold on one GPU. Every buffer and graph belongs to a context, which outlives them. There is no
// global device state, so contexts work side by side, each from one thread at a time.
class Context {
 public:
  // While it lives, the thread's CUDA calls go to the context's GPU. Every entry point opens one.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    void* previous_;  // The driver context that was current, perhaps another library's.
  };

  explicit Context(int gpu, std::optional<LesserCard> acts_as = {});
  Context(const Context&) = delete;

  int gpu() const { return gpu_; }
  const DeviceProperties& properties() const { return properties_; }
  cudaStream_t stream() const { return stream_.get(); }

  // Waits for the stream, and reports any fault of the work on it.
  void synchronize() const { check(cudaStreamSynchronize(stream()), "finish the GPU's work"); }

  // Later work on the stream waits for what is queued on `other` now.
  void wait_for(cudaStream_t other) const;

  // Throws unless `owner` is this context.
  void require_same(const Context* owner) const;

 private:
  int gpu_;
  DeviceProperties properties_;
  Stream stream_;
};

// A function of the driver's interface, which the build does not link.
void* driver_function(const char* name);

}  // namespace duskdet::cuda
