// Makes concatenation and slicing free: their values become views of each other's channels.
#pragma once

#include <type_traits>
#include <vector>

#include "passes/schedule.h"

namespace duskdet {

// Where a value lives: in the pixels of `owner`'s buffer, from channel `offset`.
struct Placement {
  ValueId owner = 0;
  int offset = 0;
  int stride = 0;  // Elements from one pixel to the next.
};

// Returns a placement for each value, after adding a Copy wherever a view will not do. From then on Concat
// and Slice nodes need no kernel. Values that share a buffer have one type.
//
// Strides are multiples of `alignment` channels. So are offsets, except those of a Copy's input and output.
// Any other kernel may overwrite the channels from the end of its output up to the next multiple. It may read
// those of an input too, but they hold anything, NaN included.
// The input has a buffer of its own, at offset 0.
std::vector<Placement> alias_channels(Schedule& schedule, int alignment);

// The ops for which inference needs no kernel, once a graph has been folded, selected and aliased.
template <class T>
inline constexpr bool kRemovedByPasses =
    std::is_same_v<T, Input> || std::is_same_v<T, Concat> || std::is_same_v<T, Slice> ||
    std::is_same_v<T, BatchNorm> || std::is_same_v<T, Dropout>;

inline bool needs_kernel(const Op& op) {
  return std::visit([]<class T>(const T&) { return !kRemovedByPasses<T>; }, op);
}

}  // namespace duskdet
