#include "passes/quantize.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/errors.h"
#include "passes/narrow_types.h"

namespace duskdet {
namespace {

constexpr int kMaxWeight = 127, kMaxInput = 255;
constexpr std::int64_t kMaxDepth = INT32_MAX / (kMaxWeight * kMaxInput);  // So that no sum overflows.

struct Range {
  float low = 0, high = 0;  // It always holds zero, which padding needs.

  void include(const LayerCalibration& layer) {
    low = std::min(low, layer.low);
    high = std::max(high, layer.high);
  }

  ValueType type() const {
    constexpr float kMinScale = 1e-12f;
    const float scale = std::max(high / kMaxInput - low / kMaxInput, kMinScale);
    return {ElementType::kUint8, scale, static_cast<std::int32_t>(std::lround(-low / scale))};
  }
};

Node& first_convolution_of(Graph& graph, int layer) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.layer == layer && std::holds_alternative<Convolution>(node.op);
  });
  if (found == graph.nodes.end()) throw DataError(text("layer ", layer, " is not a convolution."));
  return *found;
}

void check(const LayerCalibration& layer, const Convolution& op, int channels) {
  const auto refuse = [&](const auto&... cause) { throw DataError(text("layer ", layer.layer, cause...)); };
  if (std::ssize(layer.means) != channels ||
      (!layer.factors.empty() && std::ssize(layer.factors) != channels))
    refuse(" reads ", channels, " channels, but was calibrated for another number.");
  const auto is_finite = [](float value) { return std::isfinite(value); };
  const auto is_factor = [](float value) { return std::isnormal(value) && value > 0; };
  if (!is_finite(layer.low) || !is_finite(layer.high) || layer.low > layer.high ||
      !std::ranges::all_of(layer.means, is_finite) || !std::ranges::all_of(layer.factors, is_factor))
    refuse(" has an impossible range, mean or factor.");
  if (!layer.in_float && std::int64_t{channels} / op.groups * op.window.taps() > kMaxDepth)
    refuse(" sums more than ", kMaxDepth, " products, which could overflow.");
}

QuantizedFilters quantize_filters(const Convolution& op, const ParameterValues& values,
                                  const LayerCalibration& layer, ValueType input) {
  const std::vector<float>& weights = values[op.weights];
  QuantizedFilters result{
      input, layer.factors, std::vector<std::int8_t>(weights.size()), {}, values[*op.bias]};
  const std::size_t taps = op.window.taps(), channels = layer.means.size() / op.groups;
  for (int f = 0; f < op.filters; ++f) {
    const std::size_t first_channel = f / (op.filters / op.groups) * channels;
    // Calls body(index, equalised weight, mean of its equalised input).
    const auto for_each_weight = [&](const auto& body) {
      for (std::size_t c = 0, i = f * channels * taps; c < channels; ++c) {
        const float factor = layer.factors.empty() ? 1 : layer.factors[first_channel + c];
        const float inverse = 1 / factor, mean = layer.means[first_channel + c] * factor;
        for (const std::size_t end = i + taps; i < end; ++i) body(i, weights[i] * inverse, mean);
      }
    };
    float largest = 0;
    for_each_weight([&](std::size_t, float weight, float) { largest = std::max(largest, std::abs(weight)); });
    if (!std::isfinite(largest)) throw DataError(text("layer ", layer.layer, " has an impossible factor."));
    const float scale = std::isnormal(largest / kMaxWeight) ? largest / kMaxWeight : 1;
    // Rounding the weights shifts the mean of the output, and the bias takes that back.
    double shift = 0;
    for_each_weight([&](std::size_t i, float weight, float mean) {
      result.weights[i] = static_cast<std::int8_t>(weight / scale + std::copysign(0.5f, weight));
      shift += (result.weights[i] * scale - weight) * mean;
    });
    result.scales.push_back(scale);
    result.bias[f] -= static_cast<float>(shift);
  }
  return result;
}

}  // namespace

std::vector<QuantizedFilters> quantize_convolutions(Graph& graph, const ParameterValues& values, Shape input,
                                                    std::span<const LayerCalibration> calibration) {
  const std::vector<Shape> shapes = infer_shapes(graph.nodes, input);
  const std::vector<ValueId> families = find_families(graph.nodes);
  std::map<ValueId, Range> shared;
  for (const LayerCalibration& layer : calibration) {
    const Node& node = first_convolution_of(graph, layer.layer);
    check(layer, std::get<Convolution>(node.op), shapes[node.inputs[0]].c);
    if (layer.factors.empty()) shared[families[node.inputs[0]]].include(layer);
  }
  std::vector<QuantizedFilters> filters;
  for (const LayerCalibration& layer : calibration) {
    if (layer.in_float) continue;
    Node& node = first_convolution_of(graph, layer.layer);
    auto& op = std::get<Convolution>(node.op);
    op.quantized = static_cast<int>(filters.size());
    Range range = layer.factors.empty() ? shared[families[node.inputs[0]]] : Range{};
    range.include(layer);
    filters.push_back(quantize_filters(op, values, layer, range.type()));
  }
  return filters;
}

ValueType stored_input_type(const QuantizedFilters& filters) {
  return filters.factors.empty() ? filters.input : ValueType{};
}

void assign_8_bit_types(Schedule& schedule, std::span<const QuantizedFilters> filters) {
  assign_narrow_types(schedule, [&](const Convolution& op) {
    return op.quantized ? std::optional(stored_input_type(filters[*op.quantized])) : std::nullopt;
  });
}

}  // namespace duskdet
