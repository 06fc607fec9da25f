#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>

#include "convolution/bottleneck.h"
#include "convolution/filters.h"
#include "device/status.h"

namespace duskdet::cuda {
namespace {

// Wider layers are better off as matrix products of their own.
constexpr int kMaxProjectedFilters = 4 * kFilterBand;

bool is_pointwise(const Convolution& op) {
  return op.groups == 1 && op.window == Window{} && is_fusable(op.activation);
}

// Parameters as a table that is zero outside.
struct Table {
  const std::vector<float>& values;
  int columns;

  float operator()(int row, int column = 0) const {
    const std::size_t index = std::size_t{1} * row * columns + column;
    return column < columns && index < values.size() ? values[index] : 0;
  }
};

}  // namespace

bool suits_expansion(const Convolution& op, int channels) {
  return is_pointwise(op) && channels <= kMaxExpandedSlabs * kSlabChannels;
}

bool suits_bottleneck_middle(const Convolution& op, int channels) {
  const Axis &y = op.window.y, &x = op.window.x;
  return op.groups == channels && op.filters == channels && is_fusable(op.activation) && y.size == x.size &&
         y.stride == x.stride && (x.size == 3 || x.size == 5) && x.stride <= 2 && y.dilation == 1 &&
         x.dilation == 1;
}

bool suits_projection(const Convolution& op) {
  return is_pointwise(op) && is_fusable_after_sum(op.final_activation) && op.filters <= kMaxProjectedFilters;
}

SlabRecord::SlabRecord(const Bottleneck& ops)
    : first_expansion(kFirstTaps + ceil_div(ops.depthwise.window.taps(), 4)),
      expansion_items(ops.expansion ? ceil_div(ops.channels, kSlabChannels) : 0),
      first_projection(first_expansion + expansion_items),
      projection_items(2 * ceil_div(ops.projection.filters, kFilterBand)) {}

std::vector<std::uint32_t> pack_bottleneck(const Bottleneck& ops, const ParameterValues& values,
                                           ElementType type) {
  const SlabRecord record(ops);
  const int wide = ops.depthwise.filters;
  const std::vector<float> none;
  const Table expansion{ops.expansion ? values[ops.expansion->weights] : none, ops.channels};
  const Table expansion_bias{ops.expansion ? values[*ops.expansion->bias] : none, 1};
  const Table depthwise{values[ops.depthwise.weights], ops.depthwise.window.taps()};
  const Table depthwise_bias{values[*ops.depthwise.bias], 1};
  const Table projection{values[ops.projection.weights], wide},
      projection_bias{values[*ops.projection.bias], 1};

  const auto pair = [&](float low, float high) {
    const auto bits = [&](float x) -> std::uint32_t {
      if (type == ElementType::kFp16 && std::isinf(__half2float(__float2half(x))))
        refuse_overflow(Overflow::kWeight);
      return type == ElementType::kFp16 ? __half_raw(__float2half(x)).x
                                        : __nv_bfloat16_raw(__float2bfloat16(x)).x;
    };
    return bits(low) | bits(high) << 16;
  };
  std::vector<std::uint32_t> packed;
  for (int filter = 0; filter < round_up(ops.projection.filters, kFilterBand); ++filter) {
    packed.push_back(std::bit_cast<std::uint32_t>(projection_bias(filter)));
  }
  // In a tensor core's operand a lane holds row lane / 4, and columns 2 (lane % 4) and the next, of each 8x8
  // block.
  const auto add_item = [&](const auto& word) {
    for (int i = 0; i < 4 * 32; ++i) packed.push_back(word(i / 16, i / 4 % 4 * 2, i % 4));
  };
  for (int first = 0; first < wide; first += kSlabChannels) {
    for (const Table& bias : {expansion_bias, depthwise_bias}) {
      add_item([&](int, int column, int word) {
        return std::bit_cast<std::uint32_t>(bias(first + word / 2 * 8 + column + word % 2));
      });
    }
    for (int tap = 0; tap < depthwise.columns; tap += 4) {
      add_item([&](int row, int, int word) {
        return pair(depthwise(first + row, tap + word), depthwise(first + 8 + row, tap + word));
      });
    }
    for (int item = 0; item < record.expansion_items; ++item) {
      add_item([&](int row, int column, int word) {
        const int filter = first + word / 2 * 8 + row, channel = item * kSlabChannels + word % 2 * 8 + column;
        return pair(expansion(filter, channel), expansion(filter, channel + 1));
      });
    }
    for (int item = 0; item < record.projection_items; ++item) {
      add_item([&](int row, int column, int word) {
        const int filter = filter_in_row(item * 16 + word / 2 * 8 + row),
                  channel = first + word % 2 * 8 + column;
        return pair(projection(filter, channel), projection(filter, channel + 1));
      });
    }
  }
  return packed;
}

}  // namespace duskdet::cuda
