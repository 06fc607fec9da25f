#include "convolution/filters.h"

#include <algorithm>

#include "convolution/algorithms.h"
#include "device/overflow.cuh"

namespace duskdet::cuda {
namespace {

using Order = FilterLayout::Order;

// The fewest groups that together have whole tiles of filters and whole runs of channels.
int groups_per_bundle(const FilterLayout& layout, int filter_unit) {
  const int filters = layout.filters / layout.groups, channels = layout.channels / layout.groups;
  for (int count = 1; count < layout.groups; ++count) {
    if (count * filters % filter_unit == 0 && count * channels % kChannelRun == 0) return count;
  }
  return layout.groups;
}

// Deep blocks take fewer steps, which is worth a little padding.
int tensor_core_depth(int channels) {
  if (channels <= 16) return 16;
  return 4 * round_up(channels, 64) <= 5 * round_up(channels, 32) ? 64 : 32;
}

struct Weight {
  int filter, channel, tap;  // The channel counts within the bundle.
};

__device__ Weight weight_at(const FilterLayout& layout, std::int64_t index) {
  const int step_values = layout.depth * layout.padded_filters;
  const int step = static_cast<int>(index / step_values), block = step / layout.taps,
            tap = step % layout.taps;
  int within = static_cast<int>(index % step_values);
  switch (layout.order) {
    case Order::kSwizzled:
      within = swizzle(2 * within, 2 * layout.depth) / 2;
      return {filter_in_row(within / layout.depth), block * layout.depth + within % layout.depth, tap};
    case Order::kStem: return {filter_in_row(within / 16), within % 4, step * 4 + within / 4 % 4};
    case Order::kPlain:
      return {within % layout.padded_filters, block * layout.depth + within / layout.padded_filters, tap};
    case Order::kCudnn: {
      const int kernel = static_cast<int>(index / layout.depth);
      return {kernel / layout.taps, static_cast<int>(index % layout.depth), kernel % layout.taps};
    }
    case Order::kDepthwise: break;
  }
  return {within, 0, tap};
}

__device__ float read_weight(const FilterLayout& layout, const FilterSource& source, Weight weight) {
  if (weight.filter >= layout.filters || weight.tap >= layout.taps) return 0;
  const int group_filters = layout.filters / layout.groups, group_channels = layout.channels / layout.groups;
  const int group = weight.filter / group_filters;
  const int channel = layout.first_channel(weight.filter) + weight.channel - group * group_channels;
  if (channel < 0 || channel >= group_channels) return 0;
  if (!source.transposed)
    return source.weights[(weight.filter * group_channels + channel) * layout.taps + weight.tap];
  const int kernel = (group * group_channels + channel) * group_filters + weight.filter % group_filters;
  return source.weights[kernel * layout.taps + layout.taps - 1 - weight.tap];
}

template <class T>
__global__ void pack(FilterLayout layout, FilterSource source, DevicePointer<float> bias,
                     DevicePointer<int> overflow) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < layout.padded_filters)
    bias[index] = source.bias && index < layout.filters ? source.bias[index] : 0;
  if (index >= layout.weight_count()) return;
  const float value = read_weight(layout, source, weight_at(layout, index));
  (bias + layout.padded_filters).as<T>()[index] = static_cast<T>(value);
  OverflowWatch<T> watch;
  watch.see(pack_pair<Half>(value, 0));
  watch.report(overflow);
}

}  // namespace

FilterLayout filter_layout(const ConvolutionTask& task, Algorithm algorithm) {
  FilterLayout layout{.filters = task.filters(),
                      .channels = task.input.shape.c,
                      .groups = task.groups,
                      .taps = task.window.taps()};
  if (algorithm == Algorithm::kDepthwise) {
    layout.order = Order::kDepthwise;
    layout.padded_filters = round_up(layout.filters, kChannelRun);
    layout.bundle_filters = layout.bundle_channels = 1;
    return layout;
  }
  const bool plain = algorithm == Algorithm::kFp32, stem = algorithm == Algorithm::kStem;
  const int filter_unit = plain ? 2 * kFilterBand : kFilterBand;
  const int merged = groups_per_bundle(layout, filter_unit);
  layout.order = plain ? Order::kPlain : stem ? Order::kStem : Order::kSwizzled;
  layout.type = task.type();
  layout.padded_filters = round_up(layout.filters, filter_unit);
  layout.bundle_filters = round_up(layout.filters / layout.groups * merged, filter_unit);
  layout.bundle_channels = layout.channels / layout.groups * merged;
  layout.depth = plain ? kChannelRun : tensor_core_depth(layout.bundle_channels);
  layout.channel_blocks = ceil_div(layout.bundle_channels, layout.depth);
  return layout;
}

FilterLayout cudnn_filter_layout(const ConvolutionTask& task) {
  const int filters = task.filters(), channels = task.input.shape.c;
  return {.order = Order::kCudnn,
          .type = task.type(),
          .filters = filters,
          .channels = channels,
          .groups = task.groups,
          .taps = task.window.taps(),
          .padded_filters = round_up(filters, kChannelRun),
          .bundle_filters = filters / task.groups,
          .bundle_channels = channels / task.groups,
          .depth = channels / task.groups};
}

Launch pack_filters(const FilterLayout& layout, const FilterSource& source, DevicePointer<std::byte> packed,
                    DevicePointer<int> overflow) {
  constexpr int kThreads = 256;
  const Grid grid{static_cast<unsigned>(ceil_div<std::int64_t>(layout.weight_count(), kThreads)), kThreads};
  return with_element_type(layout.type, [&]<class T>(T) {
    return Launch(pack<T>, grid, layout, source, packed.as<float>(), overflow);
  });
}

}  // namespace duskdet::cuda
