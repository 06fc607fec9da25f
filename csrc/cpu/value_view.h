#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "core/tensor.h"
#include "graph/graph.h"

namespace duskdet::cpu {

// A value in a program's arena, of any type.
struct ValueView {
  std::byte* data = nullptr;
  Shape shape;
  int stride = 0;  // In elements.
  ValueType type;

  std::ptrdiff_t pixel_bytes() const { return std::ptrdiff_t{stride} * bytes_of(type.element); }
  std::byte* pixel(std::int64_t index) const { return data + index * pixel_bytes(); }

  bool holds_bytes() const { return type.element == ElementType::kUint8; }
  HostView<float> floats() const { return as<float>(ElementType::kFp32); }
  HostView<std::uint8_t> bytes() const { return as<std::uint8_t>(ElementType::kUint8); }

 private:
  template <class T>
  HostView<T> as(ElementType element) const {
    if (element != type.element) throw std::logic_error("a kernel was given a value of another type");
    return {reinterpret_cast<T*>(data), shape, stride, element};
  }
};

struct TypedOperands {
  std::vector<ValueView> inputs;
  ValueView output;
};

// `views` has one entry for each value.
inline TypedOperands operands_of(const Node& node, ValueId output, std::span<const ValueView> views) {
  TypedOperands operands{.output = views[output]};
  for (const ValueId input : node.inputs) operands.inputs.push_back(views[input]);
  return operands;
}

}  // namespace duskdet::cpu
