#pragma once

#include <cstdint>
#include <type_traits>

#include "core/element_type.h"
#include "core/shape.h"

namespace duskdet {

// A borrowed channels-last tensor. `stride` elements lie between one pixel and the next, so a range of
// another tensor's channels is a view too. `Pointer` says whose memory it is in: a view of one memory never
// converts to a view of another.
template <class Pointer>
struct TensorView {
  Pointer data{};
  Shape shape;
  int stride = 0;
  ElementType type = ElementType::kFp32;

  Pointer pixel(std::int64_t index) const
    requires std::is_pointer_v<Pointer>
  {
    return data + index * stride;
  }
  Pointer pixel(int image, int y, int x) const
    requires std::is_pointer_v<Pointer>
  {
    return pixel((std::int64_t{image} * shape.h + y) * shape.w + x);
  }

#ifdef __CUDACC__
  // For a kernel, whose `T` is the C++ form of `type`.
  template <class T>
  __device__ __forceinline__ T* pixel(int index) const {
    return data.template as<T>().get() + std::int64_t{index} * stride;
  }
  template <class T>
  __device__ __forceinline__ T* pixel(int image, int y, int x) const {
    return pixel<T>((image * shape.h + y) * shape.w + x);
  }
#endif

  template <class T>
    requires std::is_same_v<Pointer, T*>
  operator TensorView<const T*>() const {
    return {data, shape, stride, type};
  }
};

template <class T>
using HostView = TensorView<T*>;

}  // namespace duskdet
