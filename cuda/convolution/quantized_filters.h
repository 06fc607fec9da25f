// Quantised filters, as the GPU's kernels take them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "convolution/filters.h"

namespace duskdet {
struct QuantizedFilters;
}

namespace duskdet::cuda {

// The copies fill padding with the byte 0, where the value 0 is the zero point. So what the zero point takes
// from a sum depends on which taps lie inside the map. A border numbers those cases: by how many taps fall
// outside at each of the four sides. The window is not dilated.
struct Borders {
  Window window;

  DUSKDET_PORTABLE static int count(const Axis& axis) { return (axis.pad_before + 1) * (axis.pad_after + 1); }
  DUSKDET_PORTABLE int count() const { return count(window.y) * count(window.x); }

  DUSKDET_PORTABLE static int at(const Axis& axis, int output, int inputs) {
    const int first = axis.source(output, 0), beyond = first + axis.size - inputs;
    const int before = first < 0 ? -first : 0, after = beyond < axis.pad_after ? beyond : axis.pad_after;
    return before * (axis.pad_after + 1) + (after < 0 ? 0 : after);
  }
  DUSKDET_PORTABLE int at(int y, int x, Size input) const {
    return at(window.y, y, input.height) * count(window.x) + at(window.x, x, input.width);
  }

  bool includes(int border, int tap) const;
};

// Whether the int8 kernels can run the convolution.
bool suits_int8(const Convolution& op, const QuantizedFilters& filters);

// Filter f gives scales[f] * (first_sums[border][f] + sum(weights * bytes)).
struct IntegerFilters {
  std::vector<float> scales;
  std::vector<std::int32_t> first_sums;  // In rows of `padded_filters`. They hold the bias too.
  std::vector<float> weight_pairs;       // [filter][pair of channels][tap], each the 16 bits as a number.
};

// The filters of `parts`, one after the other.
IntegerFilters arrange_filters(std::span<const QuantizedFilters* const> parts, const Window& window,
                               const FilterLayout& layout);

}  // namespace duskdet::cuda
