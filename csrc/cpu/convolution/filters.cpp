#include "cpu/convolution/filters.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "cpu/convolution/winograd_scheme.h"

namespace duskdet::cpu {
namespace {

using Kind = FilterLayout::Kind;

void pack_depthwise(const FilterLayout& layout, const float* weights, float* packed) {
  std::fill_n(packed, layout.floats(), 0.f);
  for (std::size_t f = 0; std::cmp_less(f, layout.filters); ++f) {
    float* column = packed + f / layout.panel * layout.panel_floats() + f % layout.panel;
    for (int tap = 0; tap < layout.taps; ++tap) column[tap * layout.panel] = weights[f * layout.taps + tap];
  }
}

void pack_panel(const FilterLayout& layout, const float* weights, int bundle, int panel, float* packed) {
  const int group_filters = layout.filters / layout.groups, group_channels = layout.channels / layout.groups;
  const int channels =
      std::min(layout.bundle_channels(), layout.channels - bundle * layout.bundle_channels());
  const int first = bundle * layout.bundle_filters() + panel * layout.panel;
  const int end = std::min({first + layout.panel, (bundle + 1) * layout.bundle_filters(), layout.filters});
  if (layout.groups_per_bundle > 1 || end - first < layout.panel)
    std::fill_n(packed, layout.panel_floats(), 0.f);
  const std::size_t taps = layout.taps;
  const std::size_t tap_step = layout.kind == Kind::kDirect ? channels : 1,
                    channel_step = layout.kind == Kind::kDirect ? 1 : taps;
  // A few channels at a time, so that the lines being filled stay in the cache.
  constexpr int kChannelsAtOnce = 16;
  for (int begin = 0; begin < group_channels; begin += kChannelsAtOnce) {
    const int stop = std::min(begin + kChannelsAtOnce, group_channels);
    for (int f = first; f < end; ++f) {
      const float* filter = weights + f * taps * group_channels;
      const int skipped = f / group_filters % layout.groups_per_bundle * group_channels;
      for (std::size_t tap = 0; tap < taps; ++tap) {
        float* column = packed + (tap * tap_step + skipped) * layout.panel + (f - first);
        for (int c = begin; c < stop; ++c) column[c * channel_step * layout.panel] = filter[c * taps + tap];
      }
    }
  }
}

constexpr int kTransformedTaps = 16;

// From the nine taps of one channel of a filter to their points in the scheme kTwo.
std::array<float, kTransformedTaps> transform_taps(const float* taps) {
  static constexpr SmallMatrix kRule = winograd_axis(WinogradScheme::kTwo, 2).weights;
  const auto point = [](int p, float first, float second, float third) {
    return static_cast<float>(kRule.at[p][0]) * first + static_cast<float>(kRule.at[p][1]) * second +
           static_cast<float>(kRule.at[p][2]) * third;
  };
  std::array<float, kTransformedTaps> points;
  for (int u = 0; u < 4; ++u) {
    const auto down = [&](int x) { return point(u, taps[x], taps[3 + x], taps[6 + x]); };
    const float row[] = {down(0), down(1), down(2)};
    for (int v = 0; v < 4; ++v) points[4 * u + v] = point(v, row[0], row[1], row[2]);
  }
  return points;
}

void pack_bf16_panel(const FilterLayout& layout, const float* weights, int panel, float* packed) {
  const std::size_t pairs = layout.depth_of(layout.channels), taps = layout.is_winograd() ? 9 : layout.taps;
  const int filters = std::min(layout.panel, layout.filters - panel * layout.panel);
  std::fill_n(packed, layout.panel_floats(), 0.f);
  for (int c = 0; c < layout.channels; ++c) {
    for (int f = 0; f < filters; ++f) {
      const float* values = weights + ((panel * layout.panel + f) * taps * layout.channels + c * taps);
      std::array<float, kTransformedTaps> points;
      if (layout.is_winograd()) values = (points = transform_taps(values)).data();
      for (int tap = 0; tap < layout.taps; ++tap) {
        float& pair = packed[(tap * pairs + c / 2) * layout.panel + f];
        pair = std::bit_cast<float>(std::bit_cast<std::uint32_t>(pair) |
                                    std::uint32_t{round_to_bf16(values[tap])} << c % 2 * 16);
      }
    }
  }
}

// With fewer channels or filters, converting the input costs more than the cheaper products save.
constexpr int kMinWinogradDepth = 12;
constexpr int kMinStridedDepth = 48;
constexpr int kMinBf16Depth = 32;
constexpr int kMaxFp32WinogradWeights = 64 * 64;  // Channels times filters, where bf16 is allowed.

bool suits_winograd(const Convolution& op, int channels) {
  const auto [y, x] = op.window;
  const bool plain = op.groups == 1 && y.size == 3 && x.size == 3 && y.dilation == 1 && x.dilation == 1 &&
                     y.stride == x.stride;
  return plain && x.stride <= 2 &&
         std::min(channels, op.filters) >= (x.stride == 1 ? kMinWinogradDepth : kMinStridedDepth);
}

// Vectors of bf16 at best halve the time of the products, which is less than Winograd saves at stride 1. On
// AMX the products are so cheap that its transforms would cost more than they save.
Kind choose_dense_kind(const Convolution& op, int channels, const Bf16Kernels& kernels, Precision precision) {
  const bool winograd = suits_winograd(op, channels);
  const int min_depth = kernels.on_tiles && op.window.taps() > 1 ? kMinBf16Depth / 2 : kMinBf16Depth;
  if (precision == Precision::kBf16 && op.groups == 1 && std::min(channels, op.filters) >= min_depth) {
    if (kernels.on_tiles || op.window.x.stride > 1 || !winograd) return Kind::kDirectBf16;
    if (std::int64_t{channels} * op.filters > kMaxFp32WinogradWeights) return Kind::kWinogradBf16;
  }
  return winograd ? Kind::kWinograd : Kind::kDirect;
}

}  // namespace

std::size_t FilterLayout::panel_floats() const {
  return std::size_t{1} * taps * panel * (kind == Kind::kDepthwise ? 1 : depth_of(bundle_channels()));
}

std::size_t FilterLayout::floats() const {
  return panel_floats() * (kind == Kind::kDepthwise ? ceil_div(filters, panel) : bundles() * bundle_panels());
}

FilterLayout choose_layout(const Convolution& op, int channels, const KernelSet& kernels,
                           Precision precision) {
  FilterLayout layout{choose_dense_kind(op, channels, kernels.bf16, precision),
                      op.filters,
                      channels,
                      op.groups,
                      op.window.taps(),
                      kernels.panel};
  if (is_depthwise(op, channels)) {
    layout.kind = Kind::kDepthwise;
    layout.panel = kernels.lanes;
  } else if (layout.kind == Kind::kWinogradBf16) {
    layout.taps = kTransformedTaps;
    layout.depth_step = kernels.lanes / 2;
  } else if (layout.kind == Kind::kDirectBf16) {
    layout.depth_step = kernels.bf16.depth_step;
    layout.on_tiles = kernels.bf16.on_tiles;
  } else if (layout.kind == Kind::kDirect) {
    layout.groups_per_bundle =
        std::min(op.groups, kernels.lanes / std::gcd(op.filters / op.groups, kernels.lanes));
  }
  return layout;
}

void pack_filters(const FilterLayout& layout, const float* weights, float* packed, Workspace& workspace) {
  if (layout.kind == Kind::kDepthwise) return pack_depthwise(layout, weights, packed);
  const int panels = layout.bundle_panels();
  workspace.pool().for_each(layout.bundles() * panels, [&](std::int64_t task, int) {
    const int index = static_cast<int>(task);
    float* target = packed + index * layout.panel_floats();
    if (layout.is_bf16()) return pack_bf16_panel(layout, weights, index, target);
    if (layout.taps == 1 && layout.groups == 1 && (index + 1) * layout.panel <= layout.filters) {
      return workspace.kernels().transpose({weights + index * layout.panel_floats(), layout.channels},
                                           {target, layout.panel}, layout.panel, layout.channels);
    }
    pack_panel(layout, weights, index / panels, index % panels, target);
  });
}

}  // namespace duskdet::cpu
