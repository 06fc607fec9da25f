// Bringing a narrow convolution's input into its type.
#include "cpu/simd/kernels.h"
#include "cpu/simd/typed_rows.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

DUSKDET_INLINE void copy_row(const std::byte* source, std::byte* target, int count, std::uint8_t flip) {
  using Few = std::uint8_t __attribute__((vector_size(kLanes)));
  int i = 0;
  for (; i + int{sizeof(Bytes)} <= count; i += sizeof(Bytes)) {
    const Bytes bytes = load_as<Bytes>(source + i) ^ flip;
    __builtin_memcpy(target + i, &bytes, sizeof bytes);
  }
  for (; i < count; i += kLanes) {
    const Few bytes = load_as<Few>(source + i) ^ flip;
    __builtin_memcpy(target + i, &bytes, sizeof bytes);
  }
}

template <int kCount>
DUSKDET_INLINE void load_scaled(Vector (&x)[kCount], const float* source, const float* factors, int channel) {
  DUSKDET_UNROLL for (int j = 0; j < kCount; ++j, channel += kLanes) {
    x[j] = factors ? load(source + channel) * load(factors + channel) : load(source + channel);
  }
}

}  // namespace

void convert_rows(const ConvertRows& arguments) {
  const ConvertRows call = arguments;  // A copy, which no byte that is written can alias.
  const Converter converter(call.target.type);
  const ElementType element = call.target.type.element;
  const int size = element == ElementType::kUint8 ? 1 : element == ElementType::kBf16 ? 2 : 4;
  const std::uint8_t flip = call.to_signed ? 0x80 : 0;
  for (int row = 0; row < call.rows; ++row) {
    const std::byte* const source = call.source.data + row * call.source.stride;
    std::byte* const target = call.target.data + row * call.target.stride;
    if (call.source.type.element == element) {
      copy_row(source, target, call.channels * size, flip);
      continue;
    }
    const auto* floats = reinterpret_cast<const float*>(source);
    int c = 0;
    for (Vector x[4]; c + 4 * kLanes <= call.channels; c += 4 * kLanes) {
      load_scaled(x, floats, call.factors, c);
      converter.write(target + c * size, x, flip);
    }
    for (Vector x[1]; c < call.channels; c += kLanes) {
      load_scaled(x, floats, call.factors, c);
      converter.write(target + c * size, x, flip);
    }
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA
