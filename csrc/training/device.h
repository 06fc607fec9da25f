// The interface between the trainer and a device.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "training/jobs.h"

namespace duskdet::training {

// The processes that train one model together.
struct ProcessGroup {
  int rank = 0, ranks = 1;
  std::function<void(std::span<float>)> all_reduce;  // For CPUs: sums over the ranks, in place.
  std::string nccl_id;                               // For GPUs.

  bool is_distributed() const { return all_reduce || !nccl_id.empty(); }
};

// It is freed with its last copy, which must go before its device does.
struct Memory {
  std::shared_ptr<void> owner;
  Address address;
  std::size_t bytes = 0;
};

// Queues some jobs, each time that it is called.
using Task = std::function<void()>;

// Work and copies happen in the order in which they are asked for. A device is for one thread at a time.
class Device {
 public:
  explicit Device(MemorySpace::Kind kind) : space_(kind) {}
  virtual ~Device() = default;

  const MemorySpace& space() const { return space_; }

  virtual std::string description() const = 0;

  // The bytes of images that it can hold without going short of room for anything else.
  virtual std::size_t room_for_images() const = 0;

  // Where its kernels can read host memory as it lies, if they can.
  virtual std::optional<Address> borrow(std::span<const std::byte> memory) const = 0;
  bool can_borrow() const { return borrow({}).has_value(); }

  // Whether work goes on after the call that queued it has returned.
  virtual bool is_asynchronous() const = 0;

  // The source is free again when this returns.
  virtual void upload(std::span<const std::byte> source, Address target) = 0;
  virtual void download(Address source, std::span<std::byte> target) = 0;

  // Queues the copy. The result waits for it.
  virtual std::function<LossState()> download_later(Address loss_state) = 0;

  // The same jobs on the same data give the same bits each time.
  virtual Task compile(std::span<const Job> jobs) = 0;

  // The seconds of each kernel of each job. The jobs run several times, and not always in order.
  virtual std::vector<std::vector<double>> time_kernels(std::span<const Job> jobs) = 0;

  // Filled with zeros, and aligned to a cache line.
  Memory allocate(std::size_t bytes);

  template <class T>
  Memory allocate_copy(const std::vector<T>& values) {
    const Memory memory = allocate(values.size() * sizeof(T));
    upload(std::as_bytes(std::span(values)), memory.address);
    return memory;
  }

  std::size_t peak_bytes() const { return peak_bytes_; }

 private:
  virtual Memory acquire(std::size_t bytes) = 0;

  MemorySpace space_;
  std::size_t held_bytes_ = 0, peak_bytes_ = 0;
};

// As in runtime/devices.h, the build's flags choose the files that define these.
std::unique_ptr<Device> make_cpu_device(const BackendOptions& options, const ProcessGroup& group);
std::unique_ptr<Device> make_gpu_device(const BackendOptions& options, const ProcessGroup& group);
std::string make_nccl_id(std::span<const std::filesystem::path> library_folders);

}  // namespace duskdet::training
