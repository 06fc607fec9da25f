// From a calibration to integer convolutions and 8-bit values. Nothing here depends on a device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "passes/schedule.h"

namespace duskdet {

// What was measured of the input of one layer's convolution.
struct LayerCalibration {
  int layer = 0;
  float low = 0, high = 0;     // The range that 8 bits should cover, after the factors.
  std::vector<float> means;    // By channel, before the factors.
  std::vector<float> factors;  // By channel, or none. They equalise the channels' ranges.
  bool in_float = false;       // The layer only has a say in the range that it shares with others.
};

// Stands in for a convolution's weights and bias. With q the input times its factors, rounded to the type
// `input`, filter f gives input.scale * scales[f] * sum(weights * (q - input.zero_point)) + bias[f].
struct QuantizedFilters {
  ValueType input;
  std::vector<float> factors;
  std::vector<std::int8_t> weights;  // In the order of Convolution::weights, from -127 to 127.
  std::vector<float> scales, bias;
};

// Sets `quantized` in the convolutions of a folded graph, and returns the list that it indexes. Their float
// weights stay, so a back end may clear it again where float is faster.
// Throws DataError if the calibration does not fit the graph.
std::vector<QuantizedFilters> quantize_convolutions(Graph& graph, const ParameterValues& values, Shape input,
                                                    std::span<const LayerCalibration> calibration);

// As a NarrowInput says it. An input that has factors must stay in float.
ValueType stored_input_type(const QuantizedFilters& filters);

// `assign_narrow_types` for the quantised convolutions.
void assign_8_bit_types(Schedule& schedule, std::span<const QuantizedFilters> filters);

}  // namespace duskdet
