#include "inference/weight_store.h"

namespace duskdet::cuda {

PackedFilters WeightStore::filters(std::span<const Convolution> ops, const FilterLayout& layout) {
  std::vector<ParameterId> ids;  // The biases, then the weights.
  for (const Convolution& op : ops) ids.push_back(op.bias.value());
  for (const Convolution& op : ops) ids.push_back(op.weights);
  const auto key = std::pair(ids, layout);
  if (const auto found = packed_.find(key); found != packed_.end()) return {layout, found->second};

  std::size_t count = 0;
  for (const ParameterId id : ids) count += values_[id].size();
  if (unpacked_.bytes() < count * sizeof(float)) context_.synchronize();
  reserve(context_, unpacked_, count * sizeof(float));
  const auto bias = unpacked_.in<float>(context_);
  auto next = bias;
  for (const ParameterId id : ids) {
    upload(context_, values_[id], next);
    next = next + std::ssize(values_[id]);
  }
  const DevicePointer<std::byte> target = memory_.allocate(layout.bytes());
  pack_filters(layout, {bias + layout.filters, bias}, target, overflow_).enqueue(context_.stream());
  return {layout, packed_[key] = target};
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
