// The filters of a narrow convolution, in the order in which NarrowGemm reads them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/program/workspace.h"
#include "passes/quantize.h"

namespace duskdet::cpu {

// What a back end may multiply narrow values on.
struct NarrowUnits {
  bool dot_product = false;  // Without it, that of bytes is emulated.
  bool tiles = false;
};

// For a convolution of one group. Its input's pixels must lie tightly packed, unless the window is one wide:
// a row of taps is then a single run, which wastes little even on an image's three channels.
class NarrowFilters {
 public:
  NarrowFilters(const Convolution& op, const QuantizedFilters& filters, NarrowUnits units,
                Workspace& workspace);
  // In bf16 on tiles, or in fp32.
  NarrowFilters(const Convolution& op, const ParameterValues& values, ElementType element,
                Workspace& workspace);

  const NarrowProduct& product() const { return product_; }
  int panels() const { return ceil_div(filters_, panel_); }
  int first_filter(int panel) const { return panel * panel_; }
  int taps_in_run() const { return taps_in_run_; }
  ValueType input_type() const { return input_type_; }
  const float* factors() const { return factors_.empty() ? nullptr : factors_.data(); }
  std::size_t bytes() const { return weights_.size() * sizeof(float); }
  const std::byte* weights_of(int panel) const;

  // A call with all that concerns the filters filled in.
  NarrowGemm gemm(int panel) const;

 private:
  NarrowFilters(const Convolution& op, int channels, ValueType input, const NarrowProduct& product,
                std::span<const float> bias, const KernelSet& kernels);

  // `narrow` gives the stored form of a weight.
  template <class Weight, class Narrow>
  void pack(const std::vector<Weight>& weights, const Narrow& narrow, Workspace& workspace);

  const NarrowProduct& product_;
  ValueType input_type_;
  int filters_, channels_, lanes_, panel_, taps_in_run_, runs_, tile_words_, words_;
  Buffer weights_;
  // These are readable up to a whole vector.
  std::vector<std::int32_t> start_;  // Takes the input's zero point out of the sums.
  std::vector<float> scales_, bias_, factors_;
};

}  // namespace duskdet::cpu
