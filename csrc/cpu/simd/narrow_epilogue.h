// The end of a narrow product, in one pass from its sums in L1 to the output.
#pragma once

#include <type_traits>

#include "cpu/simd/kernels.h"
#include "cpu/simd/typed_rows.h"

namespace duskdet::cpu::DUSKDET_ISA {

// Calls body(std::integral_constant) with the vectors that hold so many columns of a panel.
template <int kVectors = kNarrowVectors, class Body>
DUSKDET_INLINE void with_vectors(int columns, const Body& body) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return with_vectors<kVectors - 1>(columns, body);
  }
  body(std::integral_constant<int, kVectors>());
}

// Writes the rows of the output in their order. `Sums` is Integers or Vector, and a row has kVectors of them.
template <class Sums, int kVectors>
class OutputWriter {
 public:
  // The strides count vectors: from one row's sums to the next's, and between the four of a pool.
  OutputWriter(const NarrowEpilogue& epilogue, int row_stride, int pool_stride)
      : epilogue_(epilogue),
        residual_type_(epilogue.residual.type),
        output_type_(epilogue.output.type),
        rectifier_(rectifier_of(epilogue.activation)),
        row_stride_(row_stride),
        pool_stride_(pool_stride) {}

  [[gnu::noinline]] void write(const Sums* sums, int rows) {
    if (is_rectifier(epilogue_.activation)) return write(sums, rows, rectifier_);
    with_activation(epilogue_.activation, [&](auto activation) { write(sums, rows, activation); });
  }

 private:
  template <class Function>
  DUSKDET_INLINE void write(const Sums* sums, int rows, Function activation) {
    std::byte *residual = epilogue_.residual.data, *output = epilogue_.output.data;
    for (; rows > 0; --rows, sums += row_stride_, output += epilogue_.output.stride) {
      Vector x[kVectors];
      read(x, sums);
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) x[j] = activation(x[j]);
      if (residual) {
        residual_type_.add_to(x, residual);
        residual += epilogue_.residual.stride;
        if (epilogue_.final_activation != Activation::kLinear) activate_finally(x);
      }
      output_type_.write(output, x);
    }
    epilogue_.residual.data = residual;
    epilogue_.output.data = output;
  }

  DUSKDET_INLINE void read(Vector (&x)[kVectors], const Sums* sums) const {
    Sums largest[kVectors];
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) largest[j] = sums[j];
    if (epilogue_.pool) {
      DUSKDET_UNROLL for (int i = 1; i < kPooled; ++i) {
        DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) largest[j] =
            max(largest[j], sums[i * pool_stride_ + j]);
      }
    }
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Vector bias = load(epilogue_.bias + j * kLanes);
      if constexpr (std::is_same_v<Sums, Vector>) {
        x[j] = largest[j] + bias;
      } else {
        const Integers sum = largest[j] + load_as<Integers>(epilogue_.start + j * kLanes);
        x[j] = __builtin_convertvector(sum, Vector) * load(epilogue_.scales + j * kLanes) + bias;
      }
    }
  }

  DUSKDET_INLINE void activate_finally(Vector (&x)[kVectors]) const {
    if (is_rectifier(epilogue_.final_activation)) {
      const Rectifier rectifier = rectifier_of(epilogue_.final_activation);
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) x[j] = rectifier(x[j]);
      return;
    }
    float values[kVectors * kLanes];
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) store(values + j * kLanes, x[j]);
    element_wise({kVectors, kLanes, {values, kLanes}, {values, kLanes}, {epilogue_.final_activation}});
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) x[j] = load(values + j * kLanes);
  }

  NarrowEpilogue epilogue_;  // From the next row.
  Converter residual_type_, output_type_;
  Rectifier rectifier_;
  std::ptrdiff_t row_stride_, pool_stride_;
};

// Asks for a call's list of lines in so many equal shares.
class ListFetcher {
 public:
  DUSKDET_INLINE ListFetcher(Prefetch list, int shares)
      : next_(list.lines), end_(list.lines + list.count), share_((list.count + shares - 1) / shares) {}

  DUSKDET_INLINE void fetch_share() {
    const Prefetch::Line* line = next_;
    for (next_ += min(share_, end_ - next_); line != next_; ++line) __builtin_prefetch(line->address, 0, 2);
  }

 private:
  const Prefetch::Line *next_, *end_;
  std::ptrdiff_t share_;
};

}  // namespace duskdet::cpu::DUSKDET_ISA
