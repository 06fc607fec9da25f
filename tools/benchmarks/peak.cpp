// Prints the most GFLOP/s that a number of threads reach on multiply-adds alone. benchmark_cpu.py builds it.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "cpu/simd/vector.h"

namespace {

using namespace duskdet::cpu::DUSKDET_ISA;

constexpr int kSums = 12, kSteps = 4'000'000;
volatile float sink = 0.5f;

void multiply_add() {
  const Vector factor = broadcast(sink);
  Vector sums[kSums];
  DUSKDET_UNROLL for (Vector& sum : sums) sum = broadcast(sink);
  for (int step = 0; step < kSteps; ++step) {
    DUSKDET_UNROLL for (Vector& sum : sums) sum = sum * factor + factor;
  }
  DUSKDET_UNROLL for (const Vector& sum : sums) {
    if (sum[0] < 0) sink = sum[kLanes - 1];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  double best = 0;
  for (int trial = 0; trial < 20; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team;
    for (int i = 0; i < threads; ++i) team.emplace_back(multiply_add);
    for (std::thread& thread : team) thread.join();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = max(best, 2e-9 * kLanes * kSums * kSteps * threads / time.count());
  }
  std::printf("%.1f\n", best);
}
