// Filters in the order in which a kernel reads them.
#pragma once

#include <compare>
#include <cstdint>

#include "convolution/task.h"
#include "device/launch.h"

namespace duskdet::cuda {

// A packed buffer holds the bias, as `padded_filters` floats, and then the weights. In int8 the scales take
// the place of the bias, the first sums of quantized_filters.h follow them, and channels are counted in
// pairs.
//
// Groups that are too narrow for a tile are merged into bundles. A bundle is a dense convolution whose
// weights are zero between different groups; without groups the one bundle is everything.
struct FilterLayout {
  enum class Order {
    kSwizzled,   // [channel block][tap][filter row][depth], as the tensor cores want it in shared memory
    kFollower,   // The same, with each band's channels in the order of a thread's accumulators
    kStem,       // [tap / 4][filter row][tap % 4][channel]
    kPlain,      // [channel block][tap][depth][filter], fp32
    kDepthwise,  // [tap][filter], fp32
    kCudnn,      // [filter][tap][channel]
  };

  Order order = Order::kPlain;
  ElementType type = ElementType::kFp32;  // Of the packed weights.
  int filters = 0, channels = 0, groups = 1, taps = 1;
  int padded_filters = 0;
  int bundle_filters = 0, bundle_channels = 0;
  int depth = 1, channel_blocks = 1;  // A bundle's channels are cut into blocks of `depth`.
  int taps_per_step = 1;  // Or 2, in a kSwizzled layout: `depth` then holds the few channels of two taps.
  int leading_rows = 1;   // Of `padded_filters` 32-bit numbers, before the weights.

  DUSKDET_PORTABLE bool is_one_bundle() const { return bundle_channels == channels; }
  DUSKDET_PORTABLE int first_channel(int filter) const { return filter / bundle_filters * bundle_channels; }
  DUSKDET_PORTABLE int steps_per_block() const { return taps_per_step > 1 ? (taps + 1) / 2 : taps; }
  DUSKDET_PORTABLE int steps() const {
    return order == Order::kStem ? 3 : channel_blocks * steps_per_block();
  }
  DUSKDET_PORTABLE std::int64_t weight_count() const {
    return std::int64_t{steps()} * depth * padded_filters;
  }
  DUSKDET_PORTABLE int leading_numbers() const { return leading_rows * padded_filters; }
  std::int64_t bytes() const {
    return leading_numbers() * sizeof(float) + weight_count() * (type == ElementType::kFp32 ? 4 : 2);
  }

  auto operator<=>(const FilterLayout&) const = default;
};

struct PackedFilters {
  FilterLayout layout;
  DevicePointer<const std::byte> data;

  DUSKDET_PORTABLE DevicePointer<const float> bias() const { return data.as<const float>(); }
  template <class T>
  DUSKDET_PORTABLE DevicePointer<const T> weights() const {
    return (bias() + layout.leading_numbers()).as<const T>();
  }
};

// A thread's accumulators are the columns 2q and 2q + 1 of each block of 8. The filters of a band are
// shuffled over its rows such that these come out as 8 consecutive channels, which is one 16-byte store.
DUSKDET_PORTABLE int filter_in_row(int row) { return (row & ~30) | (row & 6) << 2 | (row & 24) >> 2; }

// The tensor cores' swizzle for rows of `row_bytes`: 32, 64 or 128. It is its own inverse.
DUSKDET_PORTABLE int swizzle(int byte_offset, int row_bytes) {
  return byte_offset ^ (byte_offset >> 3 & (row_bytes - 16));
}

FilterLayout filter_layout(const ConvolutionTask& task, Algorithm algorithm);
FilterLayout follower_filter_layout(const ConvolutionTask& follower);
FilterLayout cudnn_filter_layout(const ConvolutionTask& task);

struct FilterSource {
  DevicePointer<const float> weights;  // [filters][channels / groups][tap]
  DevicePointer<const float> bias;     // Optional.

  // The weights are those of the convolution whose input gradient the task computes: filters and channels
  // change places, and the window is turned round.
  bool transposed = false;
};

// `overflow`, if given, is set to 1 if a weight is not finite in fp16.
Launch pack_filters(const FilterLayout& layout, const FilterSource& source, DevicePointer<std::byte> packed,
                    DevicePointer<int> overflow = {});

}  // namespace duskdet::cuda
