#include "cpu/narrow/filters.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "cpu/convolution/filters.h"

namespace duskdet::cpu {
namespace {

int taps_in_run_of(const Window& window) { return window.x.dilation == 1 ? window.x.size : 1; }

int channels_of(const Convolution& op, std::size_t weights) {
  return static_cast<int>(weights / op.filters / op.window.taps());
}

// A product of tiles takes as long however short its rows are.
const NarrowProduct& choose_product(int run_bytes, NarrowUnits units, const KernelSet& kernels) {
  if (units.tiles && 2 * run_bytes >= kernels.lanes * kWordBytes) return kernels.narrow.int8_on_tiles;
  return units.dot_product ? kernels.narrow.int8 : kernels.narrow.emulated_int8;
}

std::vector<float> padded(std::span<const float> values, int lanes) {
  std::vector<float> result(round_up<std::size_t>(values.size(), lanes));
  std::ranges::copy(values, result.begin());
  return result;
}

}  // namespace

NarrowFilters::NarrowFilters(const Convolution& op, int channels, ValueType input,
                             const NarrowProduct& product, std::span<const float> bias,
                             const KernelSet& kernels)
    : product_(product),
      input_type_(input),
      filters_(op.filters),
      channels_(channels),
      lanes_(kernels.lanes),
      panel_(kernels.narrow.panel),
      taps_in_run_(taps_in_run_of(op.window)),
      runs_(op.window.taps() / taps_in_run_),
      bias_(padded(bias, lanes_)) {
  const int words = ceil_div(taps_in_run_ * channels * bytes_of(input.element), kWordBytes);
  tile_words_ = product.on_tiles ? ceil_div(words, ceil_div(words, lanes_)) : 1;
  words_ = round_up(words, tile_words_);
  weights_ = Buffer(std::size_t{1} * runs_ * words_ * round_up(filters_, lanes_));
}

NarrowFilters::NarrowFilters(const Convolution& op, const QuantizedFilters& filters, NarrowUnits units,
                             Workspace& workspace)
    : NarrowFilters(op, channels_of(op, filters.weights.size()), filters.input,
                    choose_product(taps_in_run_of(op.window) * channels_of(op, filters.weights.size()), units,
                                   workspace.kernels()),
                    filters.bias, workspace.kernels()) {
  factors_ = padded(filters.factors, lanes_);
  scales_ = padded(filters.scales, lanes_);
  start_.resize(scales_.size());
  const std::int32_t zero = input_type_.zero_point - (product_.signed_input ? 128 : 0);
  const std::size_t depth = filters.weights.size() / filters_;
  for (int f = 0; f < filters_; ++f) {
    const std::int8_t* filter = &filters.weights[f * depth];
    start_[f] = -zero * std::accumulate(filter, filter + depth, 0);
    scales_[f] *= input_type_.scale;
  }
  pack(filters.weights, std::identity(), workspace);
}

NarrowFilters::NarrowFilters(const Convolution& op, const ParameterValues& values, ElementType element,
                             Workspace& workspace)
    : NarrowFilters(op, channels_of(op, values[op.weights].size()), {element},
                    element == ElementType::kBf16 ? workspace.kernels().narrow.bf16_on_tiles
                                                  : workspace.kernels().narrow.fp32,
                    values[*op.bias], workspace.kernels()) {
  if (element == ElementType::kBf16) {
    pack(values[op.weights], [](float weight) { return round_to_bf16(weight); }, workspace);
  } else {
    pack(values[op.weights], std::identity(), workspace);
  }
}

NarrowGemm NarrowFilters::gemm(int panel) const {
  const int first = first_filter(panel);
  NarrowGemm call{.columns = std::min(panel_, filters_ - first),
                  .runs = runs_,
                  .words = words_,
                  .tile_words = tile_words_,
                  .b = weights_of(panel),
                  .epilogue = {.bias = &bias_[first]}};
  if (!scales_.empty()) call.epilogue.start = &start_[first], call.epilogue.scales = &scales_[first];
  return call;
}

const std::byte* NarrowFilters::weights_of(int panel) const {
  return reinterpret_cast<std::byte*>(weights_.data() +
                                      std::size_t{1} * runs_ * words_ * first_filter(panel));
}

// A strip is the columns that lie side by side.
template <class Weight, class Narrow>
void NarrowFilters::pack(const std::vector<Weight>& weights, const Narrow& narrow, Workspace& workspace) {
  using Stored = std::remove_cvref_t<decltype(narrow(weights[0]))>;
  const int strip = product_.on_tiles ? lanes_ : panel_, taps = runs_ * taps_in_run_, channels = channels_;
  const std::size_t depth = std::size_t{1} * runs_ * words_,
                    run_values = words_ * kWordBytes / sizeof(Stored);
  workspace.pool().for_each(ceil_div(filters_, strip), [&](std::int64_t index, int) {
    const int first = static_cast<int>(index) * strip,
              width = std::min(strip, round_up(filters_, lanes_) - first);
    float* const target = weights_.data() + depth * first;
    std::fill_n(target, depth * width, 0.f);
    std::vector<Stored> in_order(runs_ * run_values);
    for (int f = first; f < std::min(first + strip, filters_); ++f) {
      const Weight* filter = &weights[std::size_t{1} * f * channels * taps];
      for (int tap = 0; tap < taps; ++tap) {
        Stored* values = &in_order[tap / taps_in_run_ * run_values + tap % taps_in_run_ * channels];
        for (int c = 0; c < channels; ++c) values[c] = narrow(filter[c * taps + tap]);
      }
      for (std::size_t k = 0; k < depth; ++k)
        std::memcpy(target + k * width + (f - first), &in_order[k * kWordBytes / sizeof(Stored)], kWordBytes);
    }
  });
}

}  // namespace duskdet::cpu
