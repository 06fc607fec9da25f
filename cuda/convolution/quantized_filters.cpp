#include "convolution/quantized_filters.h"

#include <algorithm>
#include <cmath>

#include "passes/quantize.h"

namespace duskdet::cuda {
namespace {

// A bias and a sum of products each get half of the 32 bits' range.
constexpr double kMaxBias = 1 << 30;
constexpr std::size_t kMaxDepth = (1 << 30) / (127 * 255);
constexpr int kMaxPadding = 3;

bool is_inside(const Axis& axis, int border, int tap) {
  return tap >= border / (axis.pad_after + 1) && tap < axis.size - border % (axis.pad_after + 1);
}

void append_filter(const QuantizedFilters& source, std::size_t filter, const Borders& borders,
                   const FilterLayout& layout, IntegerFilters& result) {
  const std::size_t depth = source.weights.size() / source.scales.size(), taps = layout.taps;
  std::vector<std::int8_t> weights(layout.channels * 2 * taps);
  std::copy_n(&source.weights[filter * depth], depth, weights.begin());

  // A nearly dead filter's bias may be too many of its steps. Coarser weights then lose nothing beside it.
  double scale = double{source.input.scale} * source.scales[filter];
  if (const double excess = std::abs(source.bias[filter]) / scale / kMaxBias; excess > 1) {
    for (std::int8_t& weight : weights) weight = static_cast<std::int8_t>(std::lround(weight / excess));
    scale *= excess;
  }

  std::vector<int> tap_sums(taps);
  for (auto even = weights.begin(); even != weights.end(); even += 2 * taps) {
    for (std::size_t tap = 0; tap < taps; ++tap) {
      const std::int8_t low = even[tap], high = even[taps + tap];
      tap_sums[tap] += low + high;
      result.weight_pairs.push_back(
          static_cast<float>(static_cast<std::uint8_t>(low) | static_cast<std::uint8_t>(high) << 8));
    }
  }
  for (int border = 0; border < borders.count(); ++border) {
    auto sum = static_cast<std::int32_t>(std::lround(source.bias[filter] / scale));
    for (int tap = 0; tap < layout.taps; ++tap) {
      if (borders.includes(border, tap)) sum -= source.input.zero_point * tap_sums[tap];
    }
    result.first_sums[border * layout.padded_filters + result.scales.size()] = sum;
  }
  result.scales.push_back(static_cast<float>(scale));
}

}  // namespace

bool Borders::includes(int border, int tap) const {
  return is_inside(window.y, border / count(window.x), tap / window.x.size) &&
         is_inside(window.x, border % count(window.x), tap % window.x.size);
}

bool suits_int8(const Convolution& op, const QuantizedFilters& filters) {
  const auto suits = [](const Axis& axis) {
    const auto [least, most] = std::minmax(axis.pad_before, axis.pad_after);
    return axis.dilation == 1 && least >= 0 && most <= kMaxPadding;
  };
  return op.groups == 1 && filters.factors.empty() && suits(op.window.y) && suits(op.window.x) &&
         filters.weights.size() / op.filters <= kMaxDepth && is_fusable(op.activation) &&
         is_fusable_after_sum(op.final_activation);
}

IntegerFilters arrange_filters(std::span<const QuantizedFilters* const> parts, const Window& window,
                               const FilterLayout& layout) {
  const Borders borders{window};
  IntegerFilters result{.first_sums = std::vector<std::int32_t>(borders.count() * layout.padded_filters)};
  result.weight_pairs.reserve(std::size_t{1} * layout.filters * layout.channels * layout.taps);
  for (const QuantizedFilters* part : parts) {
    for (std::size_t f = 0; f < part->scales.size(); ++f) append_filter(*part, f, borders, layout, result);
  }
  return result;
}

}  // namespace duskdet::cuda
