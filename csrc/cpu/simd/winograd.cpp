// The three transforms of a Winograd convolution. Each runs down a tile's columns and then along its rows.
#include <utility>

#include "cpu/simd/activation.h"
#include "cpu/simd/bf16.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/small_product.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr int kPixel = kMaxWinogradChannels;  // Floats from one pixel of a half-done tile to the next...
constexpr int kRow = kMaxWinogradPoints * kPixel + kLineFloats;  // ...and from one row to the next.
alignas(64) constexpr float kZeros[kMaxWinogradChannels] = {};

template <WinogradScheme kScheme, int kOutputs>
struct Passes {
  static constexpr FactoredMatrix kInput = factor(winograd_axis(kScheme, kOutputs).input);
  static constexpr FactoredMatrix kOutput = factor(winograd_axis(kScheme, kOutputs).output);
  static constexpr int kFullPoints = winograd_axis(kScheme, full_tile(kScheme)).input.rows;

  static void input_down(const WinogradInput& call, int columns, float* half) {
    const int channels = call.channels;
    const std::ptrdiff_t row_stride = call.map_size.width * call.map.stride;
    const bool all_rows = call.top >= 0 && call.top + kInput.columns <= call.map_size.height;
    for (int x = call.left; x < call.left + columns; ++x, half += kPixel) {
      const auto transform = [&](const auto& pixel) {
        for (int c = 0; c < channels; c += kLanes) {
          multiply<kInput>([&](int k) { return load(pixel(k) + c); },
                           [&](int p, Vector v) { store(half + p * kRow + c, v); });
        }
      };
      const bool inside = x >= 0 && x < call.map_size.width;
      const std::ptrdiff_t top = call.top * row_stride + x * call.map.stride;
      if (inside && all_rows) {
        transform([first = call.map.data + top, row_stride](int k) { return first + k * row_stride; });
        continue;
      }
      const float* pixels[kInput.columns];
      for (int k = 0; k < kInput.columns; ++k) {
        const int y = call.top + k;
        pixels[k] =
            inside && y >= 0 && y < call.map_size.height ? call.map.data + (top + k * row_stride) : kZeros;
      }
      transform([&](int k) { return pixels[k]; });
    }
  }

  static void input_across(const WinogradInput& call, int rows, const float* half) {
    const int channels = call.channels;
    const std::ptrdiff_t stride = call.points.stride;
    for (int row = 0; row < rows; ++row, half += kRow) {
      float* points = call.points.data + row * kFullPoints * stride;
      for (int c = 0; c < channels; c += kLanes) {
        multiply<kInput>([&](int k) { return load(half + k * kPixel + c); },
                         [&](int p, Vector v) {
                           if constexpr (kScheme == WinogradScheme::kTwo) {
                             *reinterpret_cast<HalfVector*>(points + p * stride + c / 2) =
                                 round_first_to_bf16(v, channels - c);
                           } else {
                             store(points + p * stride + c, v);
                           }
                         });
      }
    }
  }

  static void output_down(const WinogradOutput& call, int columns, float* half) {
    const int channels = call.channels;
    const std::ptrdiff_t stride = kFullPoints * call.points.stride;
    for (int column = 0; column < columns; ++column, half += kPixel) {
      const float* points = call.points.data + column * call.points.stride;
      for (int c = 0; c < channels; c += kLanes) {
        multiply<kOutput>([&](int p) { return load(points + p * stride + c); },
                          [&](int y, Vector v) { store(half + y * kRow + c, v); });
      }
    }
  }

  // Applies the epilogue too if it is light.
  static void output_across(const WinogradOutput& call, int rows, const float* half) {
    const int channels = call.channels;
    const bool in_registers = fits_in_registers(call.epilogue);
    const Rectifier rectifier = rectifier_of(in_registers ? call.epilogue.activation : Activation::kLinear);
    const Rows<const float> residual = call.epilogue.residual;
    const std::ptrdiff_t stride = call.output.stride;
    const float* const biases = call.bias ? call.bias : kZeros;
    for (int y = 0; y < rows; ++y, half += kRow) {
      float* const output = call.output.data + y * stride * call.width;
      const auto transform = [&](const auto& finish) {
        for (int c = 0; c < channels; c += kLanes) {
          const Vector bias = load(biases + c);
          multiply<kOutput>(
              [&](int p) { return load(half + p * kPixel + c); },
              [&](int x, Vector v) { store(output + x * stride + c, finish(rectifier(v + bias), x, c)); });
        }
      };
      if (in_registers && residual.data) {
        const float* row = residual.data + y * residual.stride * call.width;
        transform([&](Vector v, int x, int c) { return v + load(row + x * residual.stride + c); });
      } else {
        transform([](Vector v, int, int) { return v; });
      }
    }
  }
};

// The passes for one length of a tile's side.
struct Side {
  int points;
  void (*input_down)(const WinogradInput&, int, float*);
  void (*input_across)(const WinogradInput&, int, const float*);
  void (*output_down)(const WinogradOutput&, int, float*);
  void (*output_across)(const WinogradOutput&, int, const float*);
};

template <class P>
constexpr Side kSideOf = {P::kInput.rows, P::input_down, P::input_across, P::output_down, P::output_across};

template <WinogradScheme kScheme, int... kIndices>
DUSKDET_INLINE const Side& side_of(int outputs, std::integer_sequence<int, kIndices...>) {
  static constexpr Side kSides[] = {kSideOf<Passes<kScheme, kIndices + 1>>...};
  return kSides[outputs - 1];
}

template <WinogradScheme kScheme>
DUSKDET_INLINE const Side& side_of(int outputs) {
  return side_of<kScheme>(outputs, std::make_integer_sequence<int, full_tile(kScheme)>());
}

template <WinogradScheme kScheme>
void transform_input(const WinogradInput& call) {
  alignas(64) float half[kMaxWinogradPoints * kRow];
  const Side &down = side_of<kScheme>(call.tile.height), &across = side_of<kScheme>(call.tile.width);
  down.input_down(call, across.points, half);
  across.input_across(call, down.points, half);
}

void finish_tile(const WinogradOutput& call, const Side& across, const float* half) {
  across.output_across(call, call.tile.height, half);
  if (fits_in_registers(call.epilogue)) return;
  ElementWise row{
      call.tile.width, call.channels, {call.output.data, call.output.stride}, call.output, call.epilogue};
  for (int y = 0; y < call.tile.height; ++y) {
    const std::ptrdiff_t pixel = std::ptrdiff_t{y} * call.width;
    row.input.data = row.output.data = call.output.data + pixel * call.output.stride;
    const Rows<const float>& residual = call.epilogue.residual;
    if (residual.data) row.epilogue.residual.data = residual.data + pixel * residual.stride;
    element_wise(row);
  }
}

template <WinogradScheme kScheme>
void transform_output(const WinogradOutput& call) {
  constexpr int kSide = full_tile(kScheme);
  alignas(64) float half[kSide * kRow];
  const Side &down = side_of<kScheme>(call.tile.height), &across = side_of<kScheme>(call.tile.width);
  down.output_down(call, across.points, half);
  if (!call.pool) return finish_tile(call, across, half);

  alignas(64) float tile[kSide * kSide * kPixel];
  finish_tile({call.tile, call.channels, {}, call.bias, {tile, kPixel}, kSide, call.epilogue}, across, half);
  for (int y = 0; y < call.tile.height / 2; ++y) {
    const std::ptrdiff_t rows[] = {2 * y * kSide * kPixel, (2 * y + 1) * kSide * kPixel};
    const Rows<float> output{call.output.data + y * call.output.stride * call.width, call.output.stride};
    max_pool({call.tile.width / 2,
              call.channels,
              call.tile.width,
              {.size = 2, .stride = 2},
              {tile, kPixel},
              2,
              rows,
              output});
  }
}

template <WinogradScheme kScheme>
void transform_weights(const WinogradWeights& call) {
  static constexpr SmallMatrix kPlain = winograd_axis(kScheme, full_tile(kScheme)).weights;
  static constexpr FactoredMatrix kWeights = factor(kPlain);
  const std::ptrdiff_t column_stride = call.columns.stride;
  const int count = call.channels * kPanel;
  float* const columns = call.columns.data;
  const auto transform = [&](const auto& combine_rows) {
    for (std::ptrdiff_t i = 0; i < count; i += kPanel) {
      DUSKDET_UNROLL for (int j = 0; j < kPanel; j += kLanes) {
        multiply<kWeights>([&](int tap) { return combine_rows(9 * i + tap * kPanel + j); },
                           [&](int column, Vector v) { store(columns + column * column_stride + i + j, v); });
      }
    }
  };
  // A row of the matrix is a single one, or starts with a one.
  const double* factors = kPlain.at[call.row];
  const auto middle = static_cast<float>(factors[1]), last = static_cast<float>(factors[2]);
  const float *upper = call.weights, *centre = upper + 3 * kPanel, *lower = centre + 3 * kPanel;
  if (factors[0] == 0 || last == 0) {
    const float* only = factors[0] != 0 ? upper : middle != 0 ? centre : lower;
    transform([=](std::ptrdiff_t i) { return load(only + i); });
  } else if (kScheme == WinogradScheme::kStrided) {
    transform([=](std::ptrdiff_t i) { return load(upper + i) + last * load(lower + i); });
  } else {
    transform([=](std::ptrdiff_t i) {
      return load(upper + i) + middle * load(centre + i) + last * load(lower + i);
    });
  }
}

template <WinogradScheme kScheme>
constexpr WinogradKernels kKernelsOf = {transform_input<kScheme>, transform_weights<kScheme>,
                                        transform_output<kScheme>};

}  // namespace

const WinogradKernels kWinograd[] = {
    kKernelsOf<WinogradScheme::kFour>,
    kKernelsOf<WinogradScheme::kSix>,
    kKernelsOf<WinogradScheme::kStrided>,
    {transform_input<WinogradScheme::kTwo>, nullptr, transform_output<WinogradScheme::kTwo>}};

}  // namespace duskdet::cpu::DUSKDET_ISA
