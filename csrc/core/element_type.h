// How the numbers of a tensor are stored.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "core/precision.h"

namespace duskdet {

// The switches on it have no default, so the compiler names each place that a new type must reach.
enum class ElementType { kFp32, kFp16, kBf16, kUint8 };

constexpr int bytes_of(ElementType type) {
  switch (type) {
    case ElementType::kFp32: return 4;
    case ElementType::kFp16:
    case ElementType::kBf16: return 2;
    case ElementType::kUint8: return 1;
  }
  throw std::logic_error("an unknown element type");
}

constexpr bool is_16_bit_float(ElementType type) {
  return type == ElementType::kFp16 || type == ElementType::kBf16;
}

constexpr std::string_view name_of(ElementType type) {
  switch (type) {
    case ElementType::kFp32: return "fp32";
    case ElementType::kFp16: return "fp16";
    case ElementType::kBf16: return "bf16";
    case ElementType::kUint8: return "uint8";
  }
  throw std::logic_error("an unknown element type");
}

// For a device that stores its maps in the precision in which it multiplies.
constexpr ElementType element_type_of(Precision precision) {
  switch (precision) {
    case Precision::kFp32: return ElementType::kFp32;
    case Precision::kFp16: return ElementType::kFp16;
    case Precision::kBf16: return ElementType::kBf16;
    case Precision::kInt8: break;
  }
  throw std::logic_error("a precision without one type for all values");
}

// The type of one value of a graph. A stored element q stands for scale * (q - zero_point).
struct ValueType {
  ElementType element = ElementType::kFp32;
  float scale = 1;
  std::int32_t zero_point = 0;

  bool operator==(const ValueType&) const = default;
};

}  // namespace duskdet
