// The kernels in this folder are written once, for CPUs and GPUs alike. Each is a lambda that says what one
// place of a result is. It is handed to a device's launcher, which owns the loops:
//
//   launcher.fill_packs(view, accumulate, (Coord) -> Pack)
//     Sets or adds to each pack of an aligned tensor.
//   launcher.fill_values(view, accumulate, (Coord) -> float)
//     The same for each value of any tensor.
//   launcher.for_each(count, (std::int64_t index))
//   launcher.sum<kSums>(shape, over, (Coord, Pack* sums), (int image, int channel, const double* sums))
//     The first lambda adds one pack's terms to the sums. The second is given each channel's totals. The
//     order of the additions is the same in every run.
//
// A launcher only records its kernels. `Launcher::Value` is the type in which tensors are stored.
#pragma once

#include <cstdint>

#include "training/jobs.h"
#include "training/kernels/pack.h"

#ifdef __CUDACC__
#define DUSKDET_KERNEL [=] __device__
#else
#define DUSKDET_KERNEL [=]
#endif

namespace duskdet::training {

struct Coord {
  int pixel, n, y, x;
  int c;  // A channel, or the first of a pack.
};

enum class SumOver { kBatch, kImage };

// A kernel of a few instructions, which a GPU does well to run for several pixels in each thread.
inline constexpr bool kLight = true;

template <class T>
struct Array {
  std::uintptr_t bits = 0;

  Array() = default;
  DUSKDET_PORTABLE Array(const Address& address) : bits(address.for_kernel()) {}

  DUSKDET_PORTABLE explicit operator bool() const { return bits != 0; }
  DUSKDET_PORTABLE T* get() const {
    T* pointer = reinterpret_cast<T*>(bits);
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
  }
  DUSKDET_PORTABLE T& operator[](std::int64_t index) const { return get()[index]; }
  DUSKDET_PORTABLE T* operator->() const { return get(); }
  DUSKDET_PORTABLE Pack pack(std::int64_t index) const { return load_pack(get() + index); }
};

template <class T>
struct View {
  Array<T> data;
  Shape shape;
  int stride;

  View(const Tensor& tensor) : data{tensor.data}, shape(tensor.shape), stride(tensor.stride) {}

  bool is_whole_packs() const { return data.bits % (kPack * sizeof(T)) == 0 && shape.c % kPack == 0; }

  DUSKDET_PORTABLE bool contains(int y, int x) const {
    return static_cast<unsigned>(y) < static_cast<unsigned>(shape.h) &&
           static_cast<unsigned>(x) < static_cast<unsigned>(shape.w);
  }
  DUSKDET_PORTABLE int pixel(int n, int y, int x) const { return (n * shape.h + y) * shape.w + x; }
  DUSKDET_PORTABLE T* at(int pixel_index, int c) const {
    return data.get() + std::int64_t{pixel_index} * stride + c;
  }

  // The value at `index` of an image, counting in channel, row, column order.
  DUSKDET_PORTABLE T* at_planar(int n, int index) const {
    const int plane = shape.h * shape.w;
    return at(n * plane + index % plane, index / plane);
  }
  DUSKDET_PORTABLE int planar_index(const Coord& coord) const {
    return (coord.c * shape.h + coord.y) * shape.w + coord.x;
  }

  DUSKDET_PORTABLE float value(int pixel_index, int c) const {
    return static_cast<float>(*at(pixel_index, c));
  }
  DUSKDET_PORTABLE float value(const Coord& coord) const { return value(coord.pixel, coord.c); }
  DUSKDET_PORTABLE Pack pack(int pixel_index, int c) const { return load_pack(at(pixel_index, c)); }
  DUSKDET_PORTABLE Pack pack(const Coord& coord) const { return pack(coord.pixel, coord.c); }
};

template <class Launcher>
using ViewOn = View<typename Launcher::Value>;

template <class T>
DUSKDET_PORTABLE void put(T* target, float value, bool accumulate) {
  *target = static_cast<T>(accumulate ? static_cast<float>(*target) + value : value);
}

// The outputs along an axis whose windows cover an input position. Dilation aside.
struct Covering {
  int first, end;

  DUSKDET_PORTABLE Covering(const Axis& axis, int position, int outputs) {
    const int padded = position + axis.pad_before, last = padded / axis.stride;
    first = padded < axis.reach() ? 0 : (padded - axis.reach()) / axis.stride + 1;
    end = last < outputs ? last + 1 : outputs;
  }
};

// The taps of an output's window that lie inside the map, along an axis without dilation.
struct InsideTaps {
  int first, end;

  DUSKDET_PORTABLE InsideTaps(const Axis& axis, int output, int inputs) {
    const int start = axis.source(output, 0);
    first = start < 0 ? -start : 0;
    end = start + axis.size > inputs ? inputs - start : axis.size;
  }
  DUSKDET_PORTABLE int count() const { return end - first; }
};

}  // namespace duskdet::training
