#pragma once

#include <string_view>

namespace duskdet {

// What a user asks for: the type in which convolutions multiply. Sums have 32 bits. From it, a back end
// chooses the ElementType in which each value is stored.
enum class Precision { kFp32, kFp16, kBf16, kInt8 };

inline std::string_view name_of(Precision precision) {
  switch (precision) {
    case Precision::kFp16: return "fp16";
    case Precision::kBf16: return "bf16";
    case Precision::kInt8: return "int8";
    case Precision::kFp32: break;
  }
  return "fp32";
}

}  // namespace duskdet
