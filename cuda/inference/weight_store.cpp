#include "inference/weight_store.h"

#include "convolution/quantized_filters.h"

namespace duskdet::cuda {

PackedFilters WeightStore::filters(std::span<const Convolution> ops, const FilterLayout& layout) {
  std::vector<ParameterId> ids;  // The biases, then the weights.
  for (const Convolution& op : ops) ids.push_back(op.bias.value());
  for (const Convolution& op : ops) ids.push_back(op.weights);
  // Layers that share their weights still have their own ranges.
  const auto key = std::tuple(ids, ops[0].quantized, layout);
  if (const auto found = packed_.find(key); found != packed_.end()) return {layout, found->second};

  const DevicePointer<std::byte> target = memory_.allocate(layout.bytes());
  if (layout.type == ElementType::kUint8) {
    pack_integers(ops, layout, target);
  } else {
    pack_floats(ids, layout, target);
  }
  return {layout, packed_[key] = target};
}

void WeightStore::pack_floats(std::span<const ParameterId> biases_then_weights, const FilterLayout& layout,
                              DevicePointer<std::byte> target) {
  std::vector<std::span<const float>> parts;
  for (const ParameterId id : biases_then_weights) parts.emplace_back(values_[id]);
  const DevicePointer<float> bias = stage(parts);
  pack_filters(layout, {bias + layout.filters, bias}, target, overflow_).enqueue(context_.stream());
}

void WeightStore::pack_integers(std::span<const Convolution> ops, const FilterLayout& layout,
                                DevicePointer<std::byte> target) {
  std::vector<const QuantizedFilters*> parts;
  for (const Convolution& op : ops) parts.push_back(&quantized_[op.quantized.value()]);
  const IntegerFilters filters = arrange_filters(parts, ops[0].window, layout);
  const DevicePointer<float> scales = stage({{filters.scales, filters.weight_pairs}});
  pack_filters(layout, {scales + layout.filters, scales}, target).enqueue(context_.stream());
  upload(context_, filters.first_sums, target.as<std::int32_t>() + layout.padded_filters);
}

DevicePointer<float> WeightStore::stage(std::span<const std::span<const float>> parts) {
  std::size_t bytes = 0;
  for (const std::span<const float> part : parts) bytes += part.size_bytes();
  if (unpacked_.bytes() < bytes) context_.synchronize();
  reserve(context_, unpacked_, bytes);
  auto next = unpacked_.in<float>(context_);
  for (const std::span<const float> part : parts) {
    upload(context_, part, next);
    next = next + std::ssize(part);
  }
  return unpacked_.in<float>(context_);
}

template <class T>
DevicePointer<const T> WeightStore::copy_of(const std::vector<T>& values) {
  const auto target = memory_.allocate(values.size() * sizeof(T)).template as<T>();
  upload(context_, values, target);
  return target;
}

DevicePointer<const std::uint32_t> WeightStore::bottleneck(const Bottleneck& ops, ElementType type) {
  std::vector key{ops.depthwise.weights, *ops.depthwise.bias, ops.projection.weights, *ops.projection.bias};
  if (ops.expansion) key.insert(key.end(), {ops.expansion->weights, *ops.expansion->bias});
  auto& packed = bottlenecks_[key];
  if (!packed) packed = copy_of(pack_bottleneck(ops, values_, type));
  return packed;
}

DevicePointer<const float> WeightStore::floats(ParameterId id) {
  auto& copy = floats_[id];
  if (!copy) copy = copy_of(values_[id]);
  return copy;
}

void WeightStore::finish_packing() {
  context_.synchronize();
  unpacked_ = {};
}

}  // namespace duskdet::cuda
