// Which values can be stored in a narrower type than the program's float.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "passes/schedule.h"

namespace duskdet {

// Ops such as a concat or a max pool only select values, so it makes no difference on which side of them
// those are rounded. The values that they join form a family, which has one type. Returns the same member for
// all of a family.
std::vector<ValueId> find_families(std::span<const Node> nodes);

// For each node, whether it reads or feeds a grouped convolution. The back ends fuse such layers in float.
std::vector<bool> find_neighbours_of_groups(std::span<const Node> nodes);

// The type in which a convolution multiplies its input, if its kernel can also write any type, and add a
// residual of any type. fp32 means that the input must stay in float.
using NarrowInput = std::function<std::optional<ValueType>(const Convolution&)>;

// Gives that type to each family that only such convolutions write and read, if they agree on it. Any other
// input of theirs stays in float, and is rounded as it is read. Run it after `fuse_epilogues`.
void assign_narrow_types(Schedule& schedule, const NarrowInput& narrow_input);

}  // namespace duskdet
