// A convolution and the 1x1 convolution that follows it, in one kernel. A tile has all of the first one's
// filters, so a thread's results are just what it must give to the next product, and stay in its registers.
// The follower's filters stay in shared memory.
#include "convolution/convolution.h"
#include "convolution/warpgroup.cuh"

namespace duskdet::cuda {
namespace {

struct FollowedEpilogue : Epilogue {
  static constexpr bool kIsFollowed = true;

  Epilogue follower;
  PackedFilters follower_filters;
  int filter_offset, barrier_offset;  // In shared memory.
};

template <class T, int kBands>
class FollowedWriter : public EpilogueWriter<T> {
 public:
  using Settings = FollowedEpilogue;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ __forceinline__ explicit FollowedWriter(const Settings& epilogue)
      : EpilogueWriter<T>(epilogue), e_(epilogue) {
    if (threadIdx.x > 0) return;
    const int bytes = e_.follower.filters * kBands * kFilterBand * 2;
    arrived().arrive_expecting(bytes);
    hopper::copy_bulk(in_memory(e_.filter_offset), e_.follower_filters.weights<std::byte>(), bytes,
                      arrived());
  }

  __device__ __forceinline__ void finish(Band (&bands)[kBands], int2 pixels, int /*first_filter*/) {
    uint4 results[kBands][2];
    this->finish_into(results, bands, pixels);
    arrived().wait(0);
#pragma unroll 1
    for (int first = 0; first < e_.follower.filters; first += kFilterBand) follow(results, pixels, first);
  }

 private:
  static constexpr int kRowBytes = kBands == 1 ? 64 : 128, kRowUnits = kRowBytes / 16;

  __device__ __forceinline__ static std::uint32_t in_memory(int offset) {
    extern __shared__ __align__(1024) std::byte memory[];
    return shared_address(memory) + offset;
  }
  __device__ __forceinline__ hopper::Barrier arrived() const { return {in_memory(e_.barrier_offset)}; }

  // One band at a time: with more, the registers run out and the assembler waits after every product.
  __device__ __forceinline__ void follow(const uint4 (&results)[kBands][2], int2 pixels, int first_filter) {
    using namespace hopper;
    Band next[1];
    EpilogueWriter<T> follower(e_.follower);
    follower.start(next, e_.follower_filters, {}, first_filter, true);
    const auto sum = [&](int i) -> float& { return next[0].sums[i]; };
    const std::uint32_t rows = in_matrix_units(in_memory(e_.filter_offset)) + first_filter * kRowUnits;
#pragma unroll
    for (int i = 0; i < 16; ++i) pin(sum(i));
    begin_products();
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const auto [upper, lower] = results[b];
      const std::uint64_t filters =
          describe_rows<kRowBytes>(rows + b / 2 * e_.follower.filters * kRowUnits) + b % 2 * 4;
      hopper::multiply_add<T, kFilterBand>(sum, uint4{upper.x, lower.x, upper.y, lower.y}, filters);
      hopper::multiply_add<T, kFilterBand>(sum, uint4{upper.z, lower.z, upper.w, lower.w}, filters + 2);
    }
    end_products();
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < 16; ++i) pin(sum(i));
    follower.finish_alone(next, pixels, first_filter);
  }

  const Settings& e_;
#endif
};

}  // namespace

Launch convolve_with_follower(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const ConvolutionTask& follower, const PackedFilters& follower_filters,
                              const DeviceProperties& device) {
  const WarpgroupPlan plan = plan_warpgroups(task, tactic, filters.layout, device).value();
  const FollowedEpilogue epilogue{Epilogue(task), Epilogue(follower), follower_filters, plan.follower_offset,
                                  plan.spare_barrier()};
  return warpgroups::launch<FollowedWriter, Half>(task, tactic, plan, filters, epilogue, device);
}

}  // namespace duskdet::cuda
