// A convolution's weights, in the order in which its kernel reads them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/precision.h"
#include "cpu/program/workspace.h"
#include "graph/ops.h"

namespace duskdet::cpu {

// It depends on the layer alone and never on the size of a map, so one copy of the weights serves all
// programs.
struct FilterLayout {
  enum class Kind {
    kDirect,        // [bundle][panel][tap][channel][filter of the panel]
    kDirectBf16,    // The same with pairs of channels. It has one group.
    kWinograd,      // [panel][channel][tap][filter of the panel]. Its kernels transform them as they go.
    kWinogradBf16,  // As kDirectBf16, but its taps are the points of the transformed weights.
    kDepthwise,     // [channel / lanes][tap][lane]
  };

  Kind kind = Kind::kDirect;
  int filters = 0, channels = 0, groups = 1, taps = 1;
  int panel = 0;  // Filters side by side.
  // Groups whose filters do not fill whole vectors are run several at a time, with zeros between them.
  int groups_per_bundle = 1;
  bool on_tiles = false;  // As in Bf16Kernels.
  int depth_step = 1;     // Pairs are padded to a multiple of this.

  bool is_bf16() const { return kind == Kind::kDirectBf16 || kind == Kind::kWinogradBf16; }
  bool is_winograd() const { return kind == Kind::kWinograd || kind == Kind::kWinogradBf16; }
  int bundles() const { return ceil_div(groups, groups_per_bundle); }
  int bundle_filters() const { return filters / groups * groups_per_bundle; }
  int bundle_channels() const { return channels / groups * groups_per_bundle; }
  // The floats that one tap of a filter takes, for so many channels.
  int depth_of(int count) const { return is_bf16() ? round_up(ceil_div(count, 2), depth_step) : count; }
  int bundle_panels() const { return ceil_div(bundle_filters(), panel); }
  std::size_t panel_floats() const;
  std::size_t floats() const;

  auto operator<=>(const FilterLayout&) const = default;
};

inline std::uint16_t round_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// bf16 is used only in the layers that it makes faster.
FilterLayout choose_layout(const Convolution& op, int channels, const KernelSet& kernels,
                           Precision precision = Precision::kFp32);

// From the order of Convolution::weights to `layout.floats()` values at `packed`.
void pack_filters(const FilterLayout& layout, const float* weights, float* packed, Workspace& workspace);

struct PackedFilters {
  FilterLayout layout;
  const float* weights = nullptr;
  const float* bias = nullptr;  // Optional. Readable up to a whole vector.
};

}  // namespace duskdet::cpu
