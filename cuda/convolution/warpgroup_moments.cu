// A convolution that also sums its results and their squares, for the batch norm that follows it in training.
// A block keeps to one tile of filters, and gives one part of their sums.
#include "convolution/convolution.h"
#include "convolution/warpgroup.cuh"

namespace duskdet::cuda {
namespace {

struct MomentEpilogue : Epilogue {
  DevicePointer<float> moments;
  int parts, warps, split;
  Divisor blocks_per_round;  // That together take each tile of filters once.
};

// The eight lanes that hold the same run of channels add up their values. Lane l gets value l / 4.
template <int kCount>
__device__ __forceinline__ float add_across_pixels(const float (&values)[kCount]) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    constexpr int kHalf = kCount / 2, kDistance = 4 * kHalf;
    const bool keeps_last = threadIdx.x & kDistance;
    float kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float first = values[i], last = values[kHalf + i];
      kept[i] = (keeps_last ? last : first) + __shfl_xor_sync(~0u, keeps_last ? first : last, kDistance);
    }
    return add_across_pixels(kept);
  }
}

template <class T, int kBands>
class MomentWriter : public EpilogueWriter<T> {
 public:
  using Settings = MomentEpilogue;

  __device__ __forceinline__ explicit MomentWriter(const Settings& epilogue)
      : EpilogueWriter<T>(epilogue), e_(epilogue) {}

  // The rings are idle once every warp has come here.
  __device__ __forceinline__ ~MomentWriter() {
    constexpr int kFilters = kBands * kFilterBand;
    extern __shared__ __align__(1024) std::byte memory[];
    auto* const of_warps = reinterpret_cast<float (*)[2][kFilters]>(memory);
    wait_for_other_warps();
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      of_warps[threadIdx.x / 32][i % 2][i / 2 * kFilterBand + Band::own_run() + threadIdx.x % 32 / 4] =
          moments_[i / 2][i % 2];
    }
    wait_for_other_warps();
    const auto [round, place] = e_.blocks_per_round.divide(blockIdx.x);
    const int part = round * e_.split + place % e_.split, first_filter = place / e_.split * kFilters;
    for (int i = threadIdx.x; i < 2 * kFilters; i += 32 * e_.warps) {
      float total = 0;
      for (int warp = 0; warp < e_.warps; ++warp) total += of_warps[warp][i / kFilters][i % kFilters];
      const int filter = first_filter + i % kFilters;
      if (filter < e_.filters) e_.moments[(i / kFilters * e_.filters + filter) * e_.parts + part] = total;
    }
  }

  // The moments are those of the rounded results, which are what the batch norm reads.
  __device__ __forceinline__ void finish(Band (&bands)[kBands], int2 pixels, int first_filter) {
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int filter = first_filter + b * kFilterBand + Band::own_run();
      const auto store = [&](int half, int pixel) {
        if (pixel < 0 || filter >= e_.filters) return uint4{};
        return *reinterpret_cast<uint4*>(e_.output.pixel<T>(pixel) + filter) =
                   pack_run<T>(bands[b].run(half));
      };
      const Run upper = unpack_run<T>(store(0, pixels.x)), lower = unpack_run<T>(store(1, pixels.y));
      Run sums, squares;
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) {
        sums[i] = upper[i] + lower[i];
        squares[i] = upper[i] * upper[i] + lower[i] * lower[i];
      }
      moments_[b][0] += add_across_pixels(sums.values);
      moments_[b][1] += add_across_pixels(squares.values);
    }
  }

 private:
  __device__ __forceinline__ void wait_for_other_warps() const {
    asm volatile("bar.sync 1, %0;" ::"r"(32 * e_.warps) : "memory");
  }

  const Settings& e_;
  float moments_[kBands][2] = {};
};

}  // namespace

int count_moment_parts(const ConvolutionTask& task, const Tactic& tactic, const DeviceProperties& device) {
  const WarpgroupPlan plan =
      plan_warpgroups(task, tactic, filter_layout(task, tactic.algorithm), device).value();
  return plan.blocks / plan.filter_tiles;
}

Launch convolve_and_sum_moments(const ConvolutionTask& task, const Tactic& tactic,
                                const PackedFilters& filters, DevicePointer<float> moments,
                                const DeviceProperties& device) {
  const WarpgroupPlan plan = plan_warpgroups(task, tactic, filters.layout, device).value();
  const MomentEpilogue epilogue{
      Epilogue(task),          moments,      plan.blocks / plan.filter_tiles,
      tactic.tile_pixels / 16, tactic.split, Divisor(plan.filter_tiles * tactic.split)};
  return warpgroups::launch<MomentWriter, Bfloat>(task, tactic, plan, filters, epilogue, device);
}

}  // namespace duskdet::cuda
