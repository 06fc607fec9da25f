#pragma once

#include <map>
#include <optional>
#include <utility>

#include "cpu/convolution/filters.h"
#include "cpu/narrow/filters.h"
#include "cpu/program/buffer.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

// The weights and biases of all of a model's convolutions, packed once. Those that are not narrow share one
// block of memory.
class PackedModel {
 public:
  // Takes the weights out of `model` layer by layer, so that there are never two copies of them all.
  PackedModel(FoldedModel& model, Precision precision, NarrowUnits units, Workspace& workspace);

  PackedFilters filters(const Convolution& op, int channels) const;
  // Null unless `op` runs as a NarrowConvolution.
  const NarrowFilters* narrow_filters(const Convolution& op) const;
  std::size_t bytes() const;

 private:
  // Convolutions with the same key can share their narrow filters.
  struct Key {
    ParameterId weights, bias;
    std::optional<int> quantized;
    int dilation;

    explicit Key(const Convolution& op)
        : weights(op.weights), bias(*op.bias), quantized(op.quantized), dilation(op.window.x.dilation) {}
    auto operator<=>(const Key&) const = default;
  };
  using NarrowLayers = std::map<Key, const Convolution*>;

  void lay_out_floats(const FoldedModel& model, const NarrowLayers& narrow);
  void pack_narrow(FoldedModel& model, const NarrowLayers& narrow, NarrowUnits units, Workspace& workspace);
  void pack_floats(FoldedModel& model, Workspace& workspace);

  const KernelSet& kernels_;
  Precision precision_;
  // Offsets into `memory_`. Layers that share their weights may still need different layouts.
  std::map<std::pair<ParameterId, FilterLayout>, std::size_t> weights_;
  std::map<ParameterId, std::size_t> biases_;
  Buffer memory_;
  std::map<Key, NarrowFilters> narrow_;
};

}  // namespace duskdet::cpu
