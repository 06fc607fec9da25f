// The common activations of math/activation.h, on vectors.
#pragma once

#if defined(DUSKDET_NEON)
#include <arm_neon.h>
#endif

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"
#include "math/activation.h"

namespace duskdet::cpu::DUSKDET_ISA {

// e^x to two parts in ten million, for x in [-87, 87].
DUSKDET_INLINE Vector bounded_exp(Vector x) {
  constexpr float kLog2E = 1.44269504f;
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Vector rounded = x * kLog2E + kRounder;
  const Vector f = x * kLog2E - (rounded - kRounder);
  const Vector power_of_f =
      ((((1.32647272e-3f * f + 9.67151265e-3f) * f + 5.55073374e-2f) * f + 2.40222421e-1f) * f +
       6.93146978e-1f) *
          f +
      1;
  return power_of_f * reinterpret_cast<Vector>(reinterpret_cast<Bits>(rounded) << 23);
}

DUSKDET_INLINE Vector clamp(Vector x, float low, float high) {
  // GCC compiles a comparison with a constant as a blend, which is slower than the instruction for a bound.
  Vector floor = broadcast(low), ceiling = broadcast(high);
#if defined(__x86_64__)
  asm("" : "+v"(floor), "+v"(ceiling));
#endif
#if defined(DUSKDET_NEON)
  return vmaxq_f32(floor, vminq_f32(ceiling, x));
#else
  return max(floor, min(ceiling, x));
#endif
}

struct VectorMath {
  DUSKDET_INLINE static Vector exp(Vector x, float max_x = 87) { return bounded_exp(clamp(x, -87, max_x)); }
  DUSKDET_INLINE static Vector minimum(Vector x, float bound) { return min(broadcast(bound), x); }
  DUSKDET_INLINE static Vector divide(Vector a, Vector b) { return a / b; }
};

struct Rectifier {
  float slope;

#if defined(DUSKDET_NEON)
  DUSKDET_INLINE Vector operator()(Vector x) const { return vmaxnmq_f32(x * slope, x); }
#else
  DUSKDET_INLINE Vector operator()(Vector x) const { return max(x * slope, x); }
#endif
};

DUSKDET_INLINE Rectifier rectifier_of(Activation activation) { return {negative_slope(activation)}; }

// Whether an epilogue is cheap enough for a kernel to apply in its registers: a rectifier and a plain sum.
DUSKDET_INLINE bool fits_in_registers(const Epilogue& epilogue) {
  return is_rectifier(epilogue.activation) && epilogue.final_activation == Activation::kLinear;
}

struct Relu6 {
  DUSKDET_INLINE Vector operator()(Vector x) const { return clamp(x, 0, 6); }
};

struct Logistic {
  DUSKDET_INLINE Vector operator()(Vector x) const { return times_logistic<VectorMath>(broadcast(1), x); }
};

struct Swish {
  DUSKDET_INLINE Vector operator()(Vector x) const { return swish<VectorMath>(x).value; }
};

struct Mish {
  DUSKDET_INLINE Vector operator()(Vector x) const { return mish<VectorMath>(x).value; }
};

struct LaneByLane {
  Activation activation;

  DUSKDET_INLINE Vector operator()(Vector x) const {
    float lanes[kLanes];
    store(lanes, x);
    activate_values(activation, lanes, kLanes);
    return load(lanes);
  }
};

// Calls body(function), so that the choice is made outside its loops.
template <class Body>
DUSKDET_INLINE void with_activation(Activation activation, const Body& body) {
  if (is_rectifier(activation)) return body(rectifier_of(activation));
  switch (activation) {
    case Activation::kRelu6: return body(Relu6{});
    case Activation::kLogistic: return body(Logistic{});
    case Activation::kSwish: return body(Swish{});
    case Activation::kMish: return body(Mish{});
    default: return body(LaneByLane{activation});
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA
