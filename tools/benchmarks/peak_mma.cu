// Prints the first GPU's peak rate of mma.sync in fp16 with fp32 sums, in FLOP/s. Only registers are read.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>

#include "device/mma.cuh"

namespace {

constexpr int kThreads = 1024, kChains = 8, kRounds = 20000, kFlopsOfOne = 2 * 16 * 8 * 16;

__global__ __launch_bounds__(kThreads) void multiply(float* result) {
  // Zeros would flatter the card, which draws less power on them.
  const unsigned value = (threadIdx.x + 1) * 0x9e3779b1u & 0xb3ffb3ffu;
  float sums[kChains][4] = {};
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int i = 0; i < kChains; ++i) {
      duskdet::cuda::multiply_add<duskdet::cuda::Half>(sums[i], {value, value >> 2, value ^ 77, value >> 3},
                                                       {value + i, value - i});
    }
  }
  for (const auto& chain : sums) atomicAdd(result, chain[0] + chain[1] + chain[2] + chain[3]);
}

}  // namespace

int main() {
  int multiprocessors = 0;
  float* result = nullptr;
  cudaEvent_t start, end;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  cudaMalloc(&result, sizeof(float));
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  float least = 1e9f;
  for (int run = 0; run < 5; ++run) {
    float milliseconds = 0;
    cudaEventRecord(start);
    multiply<<<multiprocessors, kThreads>>>(result);
    cudaEventRecord(end);
    cudaEventSynchronize(end);
    cudaEventElapsedTime(&milliseconds, start, end);
    least = std::min(least, milliseconds);
  }
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return 1;
  }
  std::printf("%g\n", 1e3 * multiprocessors * (kThreads / 32) * kChains * kRounds * kFlopsOfOne / least);
}
