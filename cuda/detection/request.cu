#include "detection/kernels.h"
#include "device/values.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 256;

__global__ __launch_bounds__(kThreads) void fetch(DevicePointer<const int> source, DevicePointer<int> target,
                                                  int words, int all_words) {
  release_successors();
  for (int i = threadIdx.x; i < all_words; i += kThreads) target[i] = i < words ? source[i] : 0;
}

}  // namespace

Launch fetch_request(DevicePointer<const int> source, int words, DevicePointer<int> target, int all_words) {
  return Launch(fetch, {.blocks = 1, .threads = kThreads}, source, target, words, all_words);
}

}  // namespace duskdet::cuda
