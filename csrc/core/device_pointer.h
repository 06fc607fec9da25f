#pragma once

#include <cstdint>
#include <type_traits>

#include "core/portable.h"

namespace duskdet {

// An address in a GPU's memory. Host code cannot read through it, and no host pointer converts to it, so a
// mix-up of the two memories fails to compile.
template <class T>
class DevicePointer {
 public:
  DevicePointer() = default;
  DUSKDET_PORTABLE static DevicePointer at(std::uintptr_t address) {
    DevicePointer pointer;
    pointer.address_ = address;
    return pointer;
  }

  DUSKDET_PORTABLE std::uintptr_t address() const { return address_; }
  DUSKDET_PORTABLE explicit operator bool() const { return address_ != 0; }
  DUSKDET_PORTABLE DevicePointer operator+(std::int64_t count) const {
    return at(address_ + count * sizeof(T));
  }

  template <class Other>
  DUSKDET_PORTABLE DevicePointer<Other> as() const {
    return DevicePointer<Other>::at(address_);
  }

  template <class Constant>
    requires(std::is_same_v<Constant, const T> && !std::is_const_v<T>)
  DUSKDET_PORTABLE operator DevicePointer<Constant>() const {
    return as<Constant>();
  }

#ifdef __CUDACC__
  __device__ __forceinline__ T* get() const {
    T* pointer = reinterpret_cast<T*>(address_);
    __builtin_assume(__isGlobal(pointer));
    return pointer;
  }
  __device__ __forceinline__ T& operator[](std::int64_t index) const { return get()[index]; }
  __device__ __forceinline__ T* operator->() const { return get(); }
#endif

 private:
  std::uintptr_t address_ = 0;
};

}  // namespace duskdet
