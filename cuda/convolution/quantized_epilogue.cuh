// Epilogues whose outputs and residual may each be bytes or fp16.
#pragma once

#include "convolution/epilogue.cuh"
#include "convolution/quantized_filters.h"

namespace duskdet::cuda {

struct QuantizedEpilogue : Epilogue {
  Quantizer quantizer, second_quantizer;
  float residual_scale, residual_zero_point;
  Borders borders;
  bool is_padded;
  Size input_size;

  explicit QuantizedEpilogue(const ConvolutionTask& task)
      : Epilogue(task),
        quantizer(task.output_type),
        second_quantizer(task.second_output_type),
        residual_scale(task.residual_type.scale),
        residual_zero_point(static_cast<float>(task.residual_type.zero_point)),
        borders{task.window},
        is_padded(borders.count() > 1),
        input_size(task.input.shape.size()) {}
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

  template <int kBands>
  __device__ __forceinline__ void finish(Band (&bands)[kBands], int2 pixels, int first_filter) {
    finish_each<kBands>([&](int b) { return bands[b]; }, pixels, first_filter);
  }

 protected:
  // A residual of bytes is fetched ever further ahead, into the registers that finished bands leave.
  template <int kBands, class BandAt>
  __device__ __forceinline__ void finish_each(const BandAt& band_at, int2 pixels, int first_filter) {
    uint2 residuals[kBands][2];
    const auto fetch = [&](int b) {
      if (b >= kBands) return;
      const int filter = first_filter + b * kFilterBand + Band::own_run();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int pixel = half ? pixels.y : pixels.x;
        const auto* source = reinterpret_cast<const uint2*>(e_.residual.pixel<Byte>(pixel) + filter);
        residuals[b][half] = has_residual_bytes() && pixel >= 0 && filter < e_.filters ? *source : uint2{};
      }
    };
    constexpr int kFirst = kBands <= 2 ? 2 : 1;
#pragma unroll
    for (int b = 0; b < kFirst; ++b) fetch(b);
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int band_filter = first_filter + b * kFilterBand, filter = band_filter + Band::own_run();
      if (band_filter >= e_.filters) break;
      Band band = band_at(b);
      apply(e_.fused, band.sums);
      Run runs[2] = {band.run(0), band.run(1)};
      const int2 own = filter < e_.filters ? pixels : int2{-1, -1};
      if (e_.residual.data) {
        add_residual(runs[0], residuals[b][0], own.x, filter);
        add_residual(runs[1], residuals[b][1], own.y, filter);
      }
      store(runs, own, band_filter);
      fetch(kFirst + 2 * b), fetch(kFirst + 2 * b + 1);
    }
  }

  const Settings& e_;

 private:
  __device__ __forceinline__ bool has_residual_bytes() const {
    return e_.residual.type == ElementType::kUint8;
  }

  __device__ __forceinline__ void add_residual(Run& run, uint2 bytes, int pixel, int filter) const {
    Run residual{};
    if (has_residual_bytes()) {
      residual = unpack_bytes(bytes, e_.residual_zero_point);
    } else if (pixel >= 0) {
      residual = unpack_run<Half>(keep_first(
          *reinterpret_cast<const uint4*>(e_.residual.pixel<Half>(pixel) + filter), e_.filters - filter));
    }
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) run[i] = fmaf(residual[i], e_.residual_scale, run[i]);
    if (e_.final_slope == 1) return;
#pragma unroll
    for (float& x : run.values) x = fmaxf(x, e_.final_slope * x);
  }

  __device__ __forceinline__ void store(const Run (&runs)[2], int2 pixels, int band_filter) {
    const bool in_second = band_filter >= e_.output.shape.c;
    const Tensor& output = in_second ? e_.second_output : e_.output;
    const int channel = band_filter - (in_second ? e_.output.shape.c : 0) + Band::own_run();
    if (output.type == ElementType::kUint8) {
      const Quantizer quantizer = in_second ? e_.second_quantizer : e_.quantizer;
      store_packed<Byte>(output, pixels.x, channel, pack_bytes(quantizer(runs[0])));
      store_packed<Byte>(output, pixels.y, channel, pack_bytes(quantizer(runs[1])));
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

  __device__ __forceinline__ void start(BandOf<int> (&bands)[kBands], const PackedFilters& filters,
                                        const Raster& raster, int upper, int first_filter, bool is_first) {
    const int padded = filters.layout.padded_filters;
    int2 borders{};
    if (e_.is_padded) borders = {border_at(raster.locate(upper)), border_at(raster.locate(upper + 8))};
    const auto first_sums = [&](int border) {
      return reinterpret_cast<const int4*>(
          &filters.bias()[(1 + border) * padded + first_filter + Band::own_run()]);
    };
    const int4* const rows[] = {first_sums(borders.x), first_sums(borders.y)};
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int band_filter = first_filter + b * kFilterBand;
      scales_[b] = band_filter < padded ? filters.bias()[band_filter + threadIdx.x % 32] : 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int half = i % 2, quad = i / 2;
        const int4 four = is_first && band_filter < padded ? rows[half][b * kFilterBand / 4 + quad] : int4{};
        int* const sums = bands[b].sums + 8 * quad + 2 * half;
        sums[0] = four.x, sums[1] = four.y, sums[4] = four.z, sums[5] = four.w;
      }
    }
  }

  __device__ __forceinline__ void finish(const BandOf<int> (&bands)[kBands], int2 pixels, int first_filter) {
    const auto scaled = [&](int b) {
      Band band;
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) {
        const float scale = __shfl_sync(~0u, scales_[b], Band::own_run() + i);
        const int upper = i / 2 * 4 + i % 2;
        band.sums[upper] = static_cast<float>(bands[b].sums[upper]) * scale;
        band.sums[upper + 2] = static_cast<float>(bands[b].sums[upper + 2]) * scale;
      }
      return band;
    };
    finish_each<kBands>(scaled, pixels, first_filter);
  }

 private:
  __device__ __forceinline__ int border_at(Position at) const {
    return e_.borders.at(at.y, at.x, e_.input_size);
  }

  // A lane holds one filter's scale for each band. So they are loaded before the products, in few registers.
  float scales_[kBands];
};

}  // namespace duskdet::cuda
