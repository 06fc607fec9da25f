// Ops whose values depend on a sum over many others. Detectors seldom use them, so the kernels are plain.
#include "math/decode.h"
#include "ops/map.cuh"

namespace duskdet::cuda {
namespace {

// The first of `kWidth` threads that share an item has index kWidth times the item's number.
template <int kWidth = 1>
__device__ __forceinline__ std::int64_t begin_item() {
  release_successors();
  wait_for_predecessors();
  return (std::int64_t{blockIdx.x} * kMapThreads + threadIdx.x) / kWidth;
}

template <class T>
__global__ void normalize_channels(Tensor input, Tensor output, NormalizeChannels op) {
  using enum NormalizeChannels::Kind;
  const std::int64_t pixel = begin_item();
  if (pixel >= input.shape.pixels()) return;
  const T* in = input.pixel<T>(pixel);
  float shift = op.kind == kExpBelowMax ? -INFINITY : 0, sum = kNormalizationFloor;
#pragma unroll 1
  for (int c = 0; c < input.shape.c && op.kind == kExpBelowMax; ++c) shift = fmaxf(shift, in[c]);
  const auto share = [&](float x) { return op.kind == kRelu ? fmaxf(x, 0) : expf(x - shift); };
#pragma unroll 1
  for (int c = 0; c < input.shape.c; ++c) sum += share(in[c]);
#pragma unroll 1
  for (int c = 0; c < input.shape.c; ++c) output.pixel<T>(pixel)[c] = share(in[c]) / sum;
}

// One warp for each group.
template <class T>
__global__ void softmax(Tensor input, Tensor output, Softmax op) {
  const std::int64_t item = begin_item<32>();
  const int image = static_cast<int>(item / op.groups);
  if (image >= input.shape.n) return;
  const int length = input.shape.c * input.shape.h * input.shape.w / op.groups;
  const int begin = static_cast<int>(item % op.groups) * length, own = begin + threadIdx.x % 32,
            end = begin + length;
  const auto in = [&](int index) {
    return static_cast<float>(at_planar_index<T>(input, image, index)) / op.temperature;
  };
  float largest = -INFINITY, sum = 0;
#pragma unroll 1
  for (int i = own; i < end; i += 32) largest = fmaxf(largest, in(i));
  for (int distance = 1; distance < 32; distance *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, distance));
#pragma unroll 1
  for (int i = own; i < end; i += 32) sum += expf(in(i) - largest);
  for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
#pragma unroll 1
  for (int i = own; i < end; i += 32) at_planar_index<T>(output, image, i) = expf(in(i) - largest) / sum;
}

template <class T>
__global__ void activate_head(Tensor input, Tensor output, HeadLayout head) {
  const std::int64_t item = begin_item();
  const int slots = slots_per_image(head, input.shape);
  const int image = static_cast<int>(item / slots), index = static_cast<int>(item % slots);
  if (image >= input.shape.n) return;
  const auto entry_of = [&](const Tensor& tensor, int entry) -> T& {
    return tensor.pixel<T>(
        image, 0,
        0)[entry_offset(head, input.shape, tensor.stride, index / head.slots, index % head.slots, entry)];
  };
  const SlotReader slot(head, [&](int entry) -> float { return entry_of(input, entry); });
#pragma unroll 1
  for (int entry = 0; entry < head.entries(); ++entry) entry_of(output, entry) = slot.activated(entry);
}

}  // namespace

Launch launch_of(const NormalizeChannels& op, const Operands& operands) {
  return with_element_type(operands.output.type, [&]<class T>(T) {
    return Launch(normalize_channels<T>, grid_for(operands.output.shape.pixels()), operands.inputs[0],
                  operands.output, op);
  });
}

Launch launch_of(const Softmax& op, const Operands& operands) {
  const Grid grid = grid_for(std::int64_t{32} * operands.output.shape.n * op.groups);
  return with_element_type(operands.output.type, [&]<class T>(T) {
    return Launch(softmax<T>, grid, operands.inputs[0], operands.output, op);
  });
}

Launch launch_of(const ActivateHead& op, const Operands& operands) {
  const Tensor& input = operands.inputs[0];
  const Grid grid = grid_for(std::int64_t{input.shape.n} * slots_per_image(op.head, input.shape));
  return with_element_type(operands.output.type, [&]<class T>(T) {
    return Launch(activate_head<T>, grid, input, operands.output, op.head);
  });
}

}  // namespace duskdet::cuda
