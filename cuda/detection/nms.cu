// Greedy non-maximum suppression. A block takes one class of one image: it picks out its candidates, sorts
// them, and settles them a block's width at a time. Across classes, the block of class 0 takes the whole
// image.
#include "detection/box_grid.cuh"
#include "detection/kernels.h"
#include "device/values.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kSharedCandidates = 512;  // A longer list lies in global memory.
constexpr int kMinKeptForGrid = 256;    // Fewer boxes are tried one by one.

// A bitonic network whose comparisons all point one way, so that the length need not be a power of two.
__device__ void sort_by_rank(Detection* list, int count) {
  for (int span = 2; span < 2 * count; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      const int partner_bits = distance == span / 2 ? span - 1 : distance;
      for (int pair = threadIdx.x;; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1)), high = low ^ partner_bits;
        if (low >= count) break;
        if (high >= count || !ranks_before(list[high], list[low])) continue;
        const Detection first = list[high];
        list[high] = list[low];
        list[low] = first;
      }
      __syncthreads();
    }
  }
}

// Of a block's width of sorted boxes, gives each thread a bit for every better box that suppresses its own.
// Only the boxes in `alive` count. A warp tries 32 pairs at once, as one thread alone would take long.
template <class Suppresses>
__device__ __forceinline__ void find_overlaps(unsigned (&own)[kWarps], const unsigned (&alive)[kWarps],
                                              const Suppresses& suppresses) {
  __shared__ unsigned overlaps[kWarps][kThreads];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const unsigned own_share = 0x01010101u << warp;  // Every eighth box.
  static_assert(kWarps == 8);
  for (int word = 0; word < kWarps; ++word) {
    for (unsigned waiting = alive[word] & own_share; waiting != 0; waiting &= waiting - 1) {
      const int worse = 32 * word + __ffs(waiting) - 1;
      for (int w = 0; w <= word; ++w) {
        const int better = 32 * w + lane;
        const unsigned bits =
            __ballot_sync(~0u, better < worse && alive[w] >> lane & 1 && suppresses(better, worse));
        if (lane == 0) overlaps[w][worse] = bits;
      }
    }
  }
  __syncthreads();
#pragma unroll
  for (int w = 0; w < kWarps; ++w)
    own[w] = w <= warp && alive[warp] >> lane & 1 ? overlaps[w][threadIdx.x] : 0;
}

// Moves the boxes that are kept, of a sorted list, to its front, and returns their number.
__device__ int keep_best(Detection* list, int count, const DecodeOptions& options, float aspect,
                         const BoxGrid& grid) {
  __shared__ unsigned kept_bits[kWarps];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const auto publish = [&](bool is_kept) {
    const unsigned bits = __ballot_sync(~0u, is_kept);
    if (lane == 0) kept_bits[warp] = bits;
    __syncthreads();
  };
  const bool uses_grid = count > kSharedCandidates;
  if (uses_grid) grid.clear();
  int kept = 0;
  for (int first = 0; first < count; first += kThreads) {
    bool alive = first + threadIdx.x < count;
    const Detection own = list[alive ? first + threadIdx.x : first];
    const auto is_suppressed_by = [&](int other) {
      return suppresses(list[other].box, own.box, options.nms, options.nms_threshold, aspect);
    };
    if (uses_grid && kept >= kMinKeptForGrid) {
      alive = alive && !grid.any_near(own.box, is_suppressed_by);
    } else {
      for (int other = 0; other < kept && alive; ++other) alive = !is_suppressed_by(other);
    }
    publish(alive);

    unsigned overlapping[kWarps];
    find_overlaps(overlapping, kept_bits, [&](int better, int worse) {
      return suppresses(list[first + better].box, list[first + worse].box, options.nms, options.nms_threshold,
                        aspect);
    });
    // A box is kept if no better one that overlaps it is. Each round settles at least one more, and the
    // greedy result is the only state that a round leaves alone.
    bool is_kept = alive;
    while (true) {
      const bool was_kept = is_kept;
      is_kept = alive;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) is_kept = is_kept && !(overlapping[w] & kept_bits[w]);
      if (!__syncthreads_or(is_kept != was_kept)) break;
      publish(is_kept);
    }

    int place = kept + __popc(kept_bits[warp] & ((1u << lane) - 1));
    for (int w = 0; w < kWarps; ++w) {
      kept += __popc(kept_bits[w]);
      if (w < warp) place += __popc(kept_bits[w]);
    }
    if (is_kept) list[place] = own;
    if (is_kept && uses_grid) grid.add(own.box, place);
    __syncthreads();
  }
  return kept;
}

__global__ __launch_bounds__(kThreads) void suppress(DetectionRequest request) {
  __shared__ alignas(16) std::byte short_list[kSharedCandidates * sizeof(Detection)];
  __shared__ BoxGrid::Levels levels;
  __shared__ int begin, picked;
  const int image = blockIdx.y, class_id = blockIdx.x;
  const std::int64_t own_class = std::int64_t{image} * request.classes + class_id;
  ImageJob& job = request.images[image];
  wait_for_predecessors();
  const DetectionSettings settings = request.settings[0];
  const std::int64_t own_part = std::int64_t{image} * settings.capacity;
  const int candidates = job.candidates, of_class = request.class_counts[own_class];
  const bool takes_all = settings.options.nms_across_classes;
  int count = !takes_all ? of_class : class_id == 0 ? candidates : 0;
  if (candidates > settings.capacity) {
    if (class_id == 0 && threadIdx.x == 0) request.needed[image] = candidates;
    return;
  }
  if (count == 0) return;
  if (threadIdx.x == 0) {
    begin = atomicAdd(&job.claimed, count);
    picked = 0;
  }
  __syncthreads();

  Detection* const list = count <= kSharedCandidates ? reinterpret_cast<Detection*>(short_list)
                                                     : &settings.sorted[own_part + begin];
  for (int i = threadIdx.x; i < candidates; i += kThreads) {
    const Detection candidate = settings.candidates[own_part + i];
    if (takes_all || candidate.class_id == class_id) list[atomicAdd(&picked, 1)] = candidate;
  }
  __syncthreads();
  if (settings.options.nms_threshold > 0) {
    sort_by_rank(list, count);
    const BoxGrid grid(levels, &settings.grids[kGridWordsPerBox * (own_part + begin)], count,
                       settings.options.nms_threshold);
    count = keep_best(list, count, settings.options, job.nms_aspect, grid);
  }

  // Whole, adjacent words, because these cross the bus.
  constexpr int kWords = sizeof(Detection) / sizeof(uint4);
  const auto results = (settings.results + own_part + begin).as<uint4>();
  for (int i = threadIdx.x; i < count * kWords; i += kThreads)
    results[i] = reinterpret_cast<const uint4*>(list)[i];
  if (threadIdx.x == 0) request.segments[own_class] = {begin, count};
}

}  // namespace

Launch non_max_suppression(const DetectionRequest& request, int images) {
  static_assert(sizeof(Detection) % sizeof(uint4) == 0);
  return Launch(suppress,
                {.blocks = dim3(request.classes, images), .threads = kThreads, .starts_early = true},
                request);
}

}  // namespace duskdet::cuda
