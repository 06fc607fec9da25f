// A thread looks at one slot's objectness, or none. The few slots that pass are then read by the whole warp,
// a class to a lane. That takes microseconds for each, so a warp has as few slots as the card has room for.
#include <algorithm>

#include "detection/kernels.h"
#include "device/values.cuh"
#include "math/decode.h"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 128, kBlocksPerMultiprocessor = 8;

template <class T>
__device__ __forceinline__ auto entries_of(const HeadJob& head, int index) {
  const T* values = head.input.pixel<T>(blockIdx.y, 0, 0);
  const int cell = index / head.layout.slots, slot = index % head.layout.slots;
  return [&head, values, cell, slot](int entry) -> float {
    return values[entry_offset(head.layout, head.input.shape, head.input.stride, cell, slot, entry)];
  };
}

template <class T>
__device__ __forceinline__ void decode_slot(const DetectionRequest& request,
                                            const DetectionSettings& settings, const HeadJob& head,
                                            Size network, int index) {
  const HeadLayout& layout = head.layout;
  const int image = blockIdx.y;
  const SlotReader reader(layout, entries_of<T>(head, index));
  const float objectness = reader.objectness(), confidence = reader.confidence();
  if (objectness_bounds_score(layout) && !(objectness > settings.options.threshold)) return;
  ImageJob& job = request.images[image];
  for (int k = threadIdx.x % 32; k < layout.classes; k += 32) {
    const float score = confidence * reader.probability(k);
    if (!(score > settings.options.threshold)) continue;
    atomicAdd(&request.class_counts[std::int64_t{image} * request.classes + k], 1);
    const int place = atomicAdd(&job.candidates, 1);
    const Box in_network = reader.box(index / layout.slots, grid_of(layout, head.input.shape),
                                      head.anchors[index % layout.slots], network);
    const Box box = box_in_image(in_network, job.fitted.size, network);
    if (place >= settings.capacity) continue;
    settings.candidates[std::int64_t{image} * settings.capacity + place] = {box, score, objectness, k,
                                                                            head.first_slot + index};
  }
}

// Neighbouring slots tend to pass together, so a warp takes slots that lie far apart.
template <class T>
__global__ __launch_bounds__(kThreads) void decode(DetectionRequest request,
                                                   const __grid_constant__ HeadJob head, Size network) {
  release_successors();
  const int warp = (blockIdx.x * kThreads + threadIdx.x) / 32, warps = gridDim.x * kThreads / 32;
  const int index = threadIdx.x % 32 * warps + warp;
  wait_for_predecessors();
  const DetectionSettings settings = request.settings[0];
  const float floor = objectness_floor(head.layout, settings.options.threshold);
  const bool passes = index < slots_per_image(head.layout, head.input.shape) &&
                      !(entries_of<T>(head, index)(head.layout.objectness_entry()) < floor);
  for (unsigned waiting = __ballot_sync(~0u, passes); waiting != 0; waiting &= waiting - 1) {
    decode_slot<T>(request, settings, head, network, (__ffs(waiting) - 1) * warps + warp);
  }
}

}  // namespace

Launch decode_head(const DetectionRequest& request, const HeadJob& head, Size network,
                   const DeviceProperties& device) {
  const int slots = slots_per_image(head.layout, head.input.shape), images = head.input.shape.n;
  const int blocks = std::clamp(kBlocksPerMultiprocessor * device.multiprocessors / images,
                                ceil_div(slots, kThreads), ceil_div(slots, kThreads / 32));
  const Grid grid{.blocks = dim3(blocks, images), .threads = kThreads, .starts_early = true};
  return with_element_type(head.input.type,
                           [&]<class T>(T) { return Launch(decode<T>, grid, request, head, network); });
}

}  // namespace duskdet::cuda
