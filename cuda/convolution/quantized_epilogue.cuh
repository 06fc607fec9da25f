// Epilogues whose outputs and residual may each be bytes or fp16.
#pragma once

#include "convolution/epilogue.cuh"
#include "convolution/quantized_filters.h"

namespace duskdet::cuda {

// An output, as the filters that go to it see it.
struct Outlet {
  Tensor tensor;
  Quantizer quantizer;
  int first_filter;
};

struct QuantizedEpilogue : Epilogue {
  Outlet outlets[2];
  bool stores_plain_bytes;  // Every output holds bytes, and takes each result once.
  float residual_scale, residual_zero_point;
  Borders borders;
  bool is_padded;
  Size input_size;

  explicit QuantizedEpilogue(const ConvolutionTask& task)
      : Epilogue(task),
        outlets{{output, Quantizer(task.output_type), 0},
                {second_output, Quantizer(task.second_output_type), output.shape.c}},
        stores_plain_bytes(output.type == ElementType::kUint8 && !upsamples &&
                           (!second_output.data || second_output.type == ElementType::kUint8)),
        residual_scale(task.residual_type.scale),
        residual_zero_point(static_cast<float>(task.residual_type.zero_point)),
        borders{task.window},
        is_padded(borders.count() > 1),
        input_size(task.input.shape.size()) {}

  bool needs_positions() const { return is_padded; }
};

// Finishes sums that are floats.
class MixedWriter {
 public:
  using Value = Half;
  using Settings = QuantizedEpilogue;

  __device__ __forceinline__ explicit MixedWriter(const Settings& epilogue) : e_(epilogue) {}
  __device__ __forceinline__ ~MixedWriter() { watch_.report(e_.overflow); }

  template <int kBands>
  __device__ __forceinline__ void prefetch_residual(int2 pixels, int first_filter) const {
    if (!has_residual_bytes()) return;
    const int pixel = threadIdx.x % 2 ? pixels.y : pixels.x;
#pragma unroll
    for (int b = 0; b < kBands; b += 2) {
      const int filter = first_filter + (b + threadIdx.x % 4 / 2) * kFilterBand;
      if (pixel >= 0 && filter < e_.filters) prefetch_to_l2(e_.residual.pixel<Byte>(pixel) + filter);
    }
  }

  // For a task without a residual.
  template <int kBands>
  __device__ __forceinline__ void finish_alone(Band (&bands)[kBands], int2 pixels, int first_filter) {
    finish_each<kBands, false>([&](int b) { return bands[b]; }, pixels, first_filter);
  }

 protected:
  // A residual of bytes is fetched ever further ahead, into the registers that finished bands leave.
  template <int kBands, bool kMayAdd, class BandAt>
  __device__ __forceinline__ void finish_each(const BandAt& band_at, int2 pixels, int first_filter) {
    const int own_filter = first_filter + Band::own_run();
    uint2 residuals[kBands][2] = {};
    const auto fetch = [&](int first, int end) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int pixel = half ? pixels.y : pixels.x;
        const Byte* const row = e_.residual.pixel<Byte>(pixel) + own_filter;
#pragma unroll
        for (int b = first; b < end && b < kBands; ++b) {
          load_if(pixel >= 0 && own_filter + b * kFilterBand < e_.filters, row + b * kFilterBand,
                  residuals[b][half]);
        }
      }
    };
    constexpr int kFirst = kBands <= 2 ? 2 : 1;
    if (kMayAdd && has_residual_bytes()) fetch(0, kFirst);
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int band_filter = first_filter + b * kFilterBand, filter = band_filter + Band::own_run();
      if (band_filter >= e_.filters) break;
      Band band = band_at(b);
      activate<Half>(e_.fused, band.sums);
      Run runs[2] = {band.run(0), band.run(1)};
      const int2 own = filter < e_.filters ? pixels : int2{-1, -1};
      if (kMayAdd && has_residual_bytes()) {
        fetch(kFirst + 2 * b, kFirst + 2 * b + 2);
        add_residuals(runs,
                      {unpack_bytes(residuals[b][0], e_.residual_zero_point),
                       unpack_bytes(residuals[b][1], e_.residual_zero_point)},
                      e_.final_slope, e_.residual_scale);
      } else if (kMayAdd && e_.residual.data) {
        add_residuals(runs, {load_fp16_residual(own.x, filter), load_fp16_residual(own.y, filter)},
                      e_.final_slope);
      }
      store(runs, own, band_filter);
    }
  }

  const Settings& e_;

 private:
  __device__ __forceinline__ bool has_residual_bytes() const {
    return e_.residual.type == ElementType::kUint8;
  }

  __device__ __forceinline__ Run load_fp16_residual(int pixel, int filter) const {
    const auto* const source = reinterpret_cast<const uint4*>(e_.residual.pixel<Half>(pixel) + filter);
    return unpack_run<Half>(keep_first(pixel >= 0 ? *source : uint4{}, e_.filters - filter));
  }

  __device__ __forceinline__ void store(const Run (&runs)[2], int2 pixels, int band_filter) {
    const Outlet& outlet = e_.outlets[band_filter >= e_.output.shape.c];
    const Tensor& output = outlet.tensor;
    const int channel = band_filter - outlet.first_filter + Band::own_run();
    const auto bytes = [&](int half) { return pack_bytes(outlet.quantizer(runs[half])); };
    if (e_.stores_plain_bytes) {
      store_if(pixels.x >= 0, output.pixel<Byte>(pixels.x) + channel, bytes(0));
      store_if(pixels.y >= 0, output.pixel<Byte>(pixels.y) + channel, bytes(1));
    } else if (output.type == ElementType::kUint8) {
      store_packed<Byte>(output, pixels.x, channel, bytes(0));
      store_packed<Byte>(output, pixels.y, channel, bytes(1));
    } else {
      store_packed<Half>(output, pixels.x, channel, pack_run<Half>(runs[0]));
      store_packed<Half>(output, pixels.y, channel, pack_run<Half>(runs[1]));
    }
  }

  template <class T, class Packed>
  __device__ __forceinline__ void store_packed(const Tensor& output, int pixel, int channel, Packed packed) {
    if (pixel < 0) return;
    if constexpr (std::is_same_v<T, Half>) watch_.see(packed);
    const auto store_at = [&](T* target) { *reinterpret_cast<Packed*>(target) = packed; };
    T* const target = output.pixel<T>(pixel) + channel;
    store_at(target);
    if (e_.upsamples) for_each_upsampled_copy(output, target, store_at);
  }

  OverflowWatch<Half> watch_;
};

// Starts and finishes sums that are integers.
template <std::same_as<Byte>, int kBands>
class QuantizedWriter : public MixedWriter {
 public:
  using Value = Byte;
  using MixedWriter::MixedWriter;

  // A band beyond the last filter reads what follows its row, and its sums are dropped.
  __device__ __forceinline__ void start(BandOf<int> (&bands)[kBands], const PackedFilters& filters,
                                        const Position (&places)[2], int first_filter, bool is_first) {
    const float* const scales = filters.bias().get() + first_filter;
#pragma unroll
    for (int b = 0; b < kBands; ++b)
      scales_[b] = (scales + (Band::own_run() + threadIdx.x % 32 / 4))[b * kFilterBand];
    if (!is_first) {
      // The compiler would move plain zeros in front of the branch.
      int zero;
      asm volatile("mov.b32 %0, 0;" : "=r"(zero));
#pragma unroll
      for (int i = 0; i < 16 * kBands; ++i) bands[i / 16].sums[i % 16] = zero;
      return;
    }
    int borders[2] = {};
    if (e_.is_padded) borders[0] = border_at(places[0]), borders[1] = border_at(places[1]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // In pairs, as the sums lie in the registers.
      const auto* const row = reinterpret_cast<const int2*>(
          scales + ((1 + borders[half]) * filters.layout.padded_filters + Band::own_run()));
#pragma unroll
      for (int i = 0; i < 4 * kBands; ++i) {
        const int2 pair = row[i / 4 * kFilterBand / 2 + i % 4];
        int* const sums = bands[i / 4].sums + i % 4 * 4 + 2 * half;
        sums[0] = pair.x, sums[1] = pair.y;
      }
    }
  }

  // The sums may have been turned into floats already.
  template <class Sum>
  __device__ __forceinline__ void finish(const BandOf<Sum> (&bands)[kBands], int2 pixels, int first_filter) {
    const auto scaled = [&](int b) {
      Band band;
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) {
        const float scale = shuffle_from_quad(scales_[b], i);
        const int upper = i / 2 * 4 + i % 2;
        band.sums[upper] = static_cast<float>(bands[b].sums[upper]) * scale;
        band.sums[upper + 2] = static_cast<float>(bands[b].sums[upper + 2]) * scale;
      }
      return band;
    };
    finish_each<kBands, true>(scaled, pixels, first_filter);
  }

 private:
  __device__ __forceinline__ int border_at(Position at) const {
    return e_.borders.at(at.y, at.x, e_.input_size);
  }

  // A lane holds one filter's scale for each band. So they are loaded before the products, in few registers.
  float scales_[kBands];
};

}  // namespace duskdet::cuda
