#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "convolution/bottleneck.h"
#include "convolution/filters.h"
#include "device/memory.h"
#include "runtime/backend.h"

namespace duskdet::cuda {

// A model's parameters on the GPU, each packed once for every layout that a program asks for.
class WeightStore {
 public:
  // `overflow` is set if a weight is not finite in fp16.
  WeightStore(const Context& context, const FoldedModel& model, DevicePointer<int> overflow)
      : context_(context),
        values_(model.values),
        quantized_(model.quantized),
        overflow_(overflow),
        memory_(context) {}

  // The filters of `ops`, one after the other.
  PackedFilters filters(std::span<const Convolution> ops, const FilterLayout& layout);

  DevicePointer<const std::uint32_t> bottleneck(const Bottleneck& ops, ElementType type);
  DevicePointer<const float> floats(ParameterId id);

  // Waits for the packing, and frees the memory that it needed.
  void finish_packing();

  std::size_t bytes() const { return memory_.used_bytes(); }

 private:
  void pack_floats(std::span<const ParameterId> biases_then_weights, const FilterLayout& layout,
                   DevicePointer<std::byte> target);
  void pack_integers(std::span<const Convolution> ops, const FilterLayout& layout,
                     DevicePointer<std::byte> target);

  // The numbers of `parts` on the GPU, one after the other, until the next call.
  DevicePointer<float> stage(std::span<const std::span<const float>> parts);

  template <class T>
  DevicePointer<const T> copy_of(const std::vector<T>& values);

  const Context& context_;
  const ParameterValues& values_;
  std::span<const QuantizedFilters> quantized_;
  DevicePointer<int> overflow_;
  BumpAllocator memory_;
  DeviceBuffer unpacked_;
  std::map<std::tuple<std::vector<ParameterId>, std::optional<int>, FilterLayout>,
           DevicePointer<const std::byte>>
      packed_;
  std::map<std::vector<ParameterId>, DevicePointer<const std::uint32_t>> bottlenecks_;
  std::map<ParameterId, DevicePointer<const float>> floats_;
};

}  // namespace duskdet::cuda
