// Places in the memory of the device that trains, for the code that plans its work without knowing the
// device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/device_pointer.h"
#include "core/errors.h"
#include "core/tensor.h"

namespace duskdet::training {

// The memory of one device. Its addresses point to it, so it stays where it is.
class MemorySpace {
 public:
  enum class Kind { kHost, kGpu };

  explicit MemorySpace(Kind kind) : kind_(kind) {}
  MemorySpace(const MemorySpace&) = delete;

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// It is no pointer, and none converts to it. A back end turns it into its own kind of pointer, a host's or a
// GPU's, and is refused the other kind.
class Address {
 public:
  Address() = default;
  Address(const MemorySpace& space, const void* host)
      : bits_(reinterpret_cast<std::uintptr_t>(host)), space_(&space) {
    require(MemorySpace::Kind::kHost);
  }
  Address(const MemorySpace& space, DevicePointer<std::byte> gpu) : bits_(gpu.address()), space_(&space) {
    require(MemorySpace::Kind::kGpu);
  }

  explicit operator bool() const { return bits_ != 0; }

  Address operator+(std::size_t bytes) const {
    Address moved = *this;
    moved.bits_ += bytes;
    return moved;
  }

  template <class T = std::byte>
  T* on_host() const {
    require(MemorySpace::Kind::kHost);
    return reinterpret_cast<T*>(bits_);
  }

  template <class T = std::byte>
  DevicePointer<T> on_gpu() const {
    require(MemorySpace::Kind::kGpu);
    return DevicePointer<T>::at(bits_);
  }

  // Throws if it belongs to another device.
  Address in(const MemorySpace& space) const {
    if (space_ && space_ != &space) throw DeviceError("the memory of one device was given to another.");
    return *this;
  }

  // For the kernels that are written once for both memories, and for the tables that they read.
  DUSKDET_PORTABLE std::uintptr_t for_kernel() const { return bits_; }

 private:
  void require(MemorySpace::Kind kind) const {
    if (space_ && space_->kind() != kind) throw DeviceError("host memory and GPU memory were mixed up.");
  }

  std::uintptr_t bits_ = 0;
  const MemorySpace* space_ = nullptr;
};

// The channels from `shape.c` to the end of their pack hold anything.
using Tensor = TensorView<Address>;

}  // namespace duskdet::training
