#pragma once

#include <map>
#include <utility>

#include "cpu/convolution/filters.h"
#include "cpu/program/buffer.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

// The weights and biases of all of a model's convolutions, packed once into one block of memory.
class PackedModel {
 public:
  // Takes the weights out of `model` layer by layer, so that there are never two copies of them all.
  PackedModel(FoldedModel& model, Precision precision, Workspace& workspace);

  PackedFilters filters(const Convolution& op, int channels) const;
  std::size_t bytes() const { return memory_.size() * sizeof(float); }

 private:
  const KernelSet& kernels_;
  Precision precision_;
  // Offsets into `memory_`. Layers that share their weights may still need different layouts.
  std::map<std::pair<ParameterId, FilterLayout>, std::size_t> weights_;
  std::map<ParameterId, std::size_t> biases_;
  Buffer memory_;
};

}  // namespace duskdet::cpu
