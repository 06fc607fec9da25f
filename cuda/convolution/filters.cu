#include "convolution/filters.h"

#include <algorithm>

#include "convolution/algorithms.h"
#include "convolution/quantized_filters.h"
#include "convolution/warp_plan.h"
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

__device__ Weight weight_at(const FilterLayout& layout, int step, int within) {
  const int block = step / layout.steps_per_block(),
            tap = step % layout.steps_per_block() * layout.taps_per_step;
  switch (layout.order) {
    case Order::kSwizzled:
    case Order::kFollower: {
      within = swizzle(2 * within, 2 * layout.depth) / 2;
      const int tap_depth = layout.depth / layout.taps_per_step,
                channel = block * layout.depth + within % tap_depth;
      return {filter_in_row(within / layout.depth),
              layout.order == Order::kFollower ? filter_in_row(channel) : channel,
              tap + within % layout.depth / tap_depth};
    }
    case Order::kStem: return {filter_in_row(within / 16), within % 4, step * 4 + within / 4 % 4};
    case Order::kPlain:
      return {within % layout.padded_filters, block * layout.depth + within / layout.padded_filters, tap};
    case Order::kCudnn: {
      const int kernel = step * layout.padded_filters + within / layout.depth;
      return {kernel / layout.taps, within % layout.depth, kernel % layout.taps};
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

// Where the steps go tap by tap, a thread takes all steps of a filter's channel, whose taps lie together in
// the source.
DUSKDET_PORTABLE int steps_per_thread(const FilterLayout& layout) {
  return layout.order == Order::kStem || layout.order == Order::kCudnn ? 1 : layout.steps_per_block();
}

template <class T>
__global__ void pack(FilterLayout layout, FilterSource source, DevicePointer<float> bias,
                     DevicePointer<int> overflow) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < layout.padded_filters)
    bias[thread] = source.bias && thread < layout.filters ? source.bias[thread] : 0;
  const int steps = steps_per_thread(layout), step_values = layout.depth * layout.padded_filters;
  const int first_step = thread / step_values * steps, within = thread % step_values;
  if (first_step >= layout.steps()) return;
  const DevicePointer<T> target = (bias + layout.leading_numbers()).as<T>() + within;
  Weight weight = weight_at(layout, first_step, within);
  OverflowWatch<T> watch;
  for (int step = first_step; step < first_step + steps; ++step, weight.tap += layout.taps_per_step) {
    const float value = read_weight(layout, source, weight);
    target[std::int64_t{step} * step_values] = static_cast<T>(value);
    watch.see(pack_pair<Half>(value, 0));
  }
  watch.report(overflow);
}

}  // namespace

FilterLayout filter_layout(const ConvolutionTask& task, Algorithm algorithm) {
  FilterLayout layout{.filters = task.filters(),
                      .channels = task.fetched_input().shape.c,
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
  layout.depth = plain                           ? kChannelRun
                 : algorithm == Algorithm::kWarp ? kUnitChannels
                                                 : tensor_core_depth(layout.bundle_channels);
  layout.channel_blocks = ceil_div(layout.bundle_channels, layout.depth);
  if (algorithm == Algorithm::kWarp && layout.taps > 1 && 2 * layout.bundle_channels <= layout.depth)
    layout.taps_per_step = 2;
  if (task.is_quantized()) layout.leading_rows += Borders{task.window}.count();
  return layout;
}

FilterLayout follower_filter_layout(const ConvolutionTask& follower) {
  FilterLayout layout = filter_layout(follower, Algorithm::kWarpgroup);
  layout.order = Order::kFollower;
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
  const Grid grid{static_cast<unsigned>(
                      ceil_div<std::int64_t>(layout.weight_count() / steps_per_thread(layout), kThreads)),
                  kThreads};
  const auto pack_as = [&]<class T>(T) {
    return Launch(pack<T>, grid, layout, source, packed.as<float>(), overflow);
  };
  return layout.type == ElementType::kUint8 ? pack_as(std::uint16_t{})
                                            : with_element_type(layout.type, pack_as);
}

}  // namespace duskdet::cuda
