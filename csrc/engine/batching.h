// How any number of images is cut into batches. Each batch size is a program of its own, so they are powers
// of two.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/shape.h"

namespace duskdet {

class BatchPolicy {
 public:
  BatchPolicy(bool on_gpu, int threads) : on_gpu_(on_gpu), threads_(threads) {}

  // The largest batch that is worth running at this input size.
  int full_size(Size input) const {
    const std::int64_t pixels = std::max<std::int64_t>(std::int64_t{input.width} * input.height, 1);
    // One image of a usual size keeps two cores busy, and its tensors stay in their caches.
    const std::int64_t on_cpu = std::max<std::int64_t>(threads_ / 2, kCpuPixels / pixels);
    const auto useful = on_gpu_ ? std::min(kMaxOnGpu, kGpuPixels / pixels) : std::min(kMaxOnCpu, on_cpu);
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max<std::int64_t>(useful, 1))));
  }

  // The size of the batch for `waiting` images, at most `full`. Only a GPU has time to spare for blank ones.
  int next_size(std::size_t waiting, int full) const {
    const std::size_t images = std::min<std::size_t>(waiting, full);
    return static_cast<int>(on_gpu_ ? std::bit_ceil(images) : std::bit_floor(images));
  }

 private:
  static constexpr std::int64_t kMaxOnCpu = 8, kMaxOnGpu = 32;
  // With fewer input pixels, a core mostly waits for the weights, which a batch reads once.
  static constexpr std::int64_t kCpuPixels = 448 * 448;
  // A GPU is busy with so many input pixels, and its memory still holds the largest networks.
  static constexpr std::int64_t kGpuPixels = 32 * 640 * 640;

  bool on_gpu_;
  int threads_;
};

}  // namespace duskdet
