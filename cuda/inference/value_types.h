// The types in which a GPU stores a program's values.
#pragma once

#include <span>

#include "passes/quantize.h"

namespace duskdet::cuda {

// Of the values that are not quantised.
inline ElementType float_type_of(Precision precision) {
  return precision == Precision::kInt8 ? ElementType::kFp16 : element_type_of(precision);
}

// Leaves in float the convolutions that are faster so, and gives each of the others an input of bytes: from
// the kernel that computes it, or else through a Copy.
void quantize_values(Schedule& schedule, std::span<const QuantizedFilters> filters);

// In channels. The copies that feed tensor cores start at multiples of 16 bytes.
int alignment_of(const Schedule& schedule);

}  // namespace duskdet::cuda
