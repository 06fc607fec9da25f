// Darknet's activation functions and their derivatives.
//
// The smooth ones are written for any `T` with arithmetic: a float, a SIMD vector or a pack. `Math` supplies
// the primitives of that type, exact or fast, as ExactMath lists them.
#pragma once

#include <cmath>

#include "core/activation.h"
#include "core/portable.h"

namespace duskdet {

struct ExactMath {
  DUSKDET_PORTABLE static float exp(float x) { return expf(x); }
  DUSKDET_PORTABLE static float exp(float x, float max_x) { return expf(fminf(x, max_x)); }
  DUSKDET_PORTABLE static float minimum(float x, float bound) { return fminf(x, bound); }
  DUSKDET_PORTABLE static float divide(float a, float b) { return a / b; }
};

// A caller that takes only the value does not pay for the derivative.
template <class T>
struct WithDerivative {
  T value, derivative;
};

template <class Math, class T>
DUSKDET_ALWAYS_INLINE T times_logistic(const T& factor, const T& x) {
  return Math::divide(factor, 1.f + Math::exp(x * -1.f));
}

DUSKDET_PORTABLE float logistic(float x) { return times_logistic<ExactMath>(1.f, x); }

template <class Math, class T>
DUSKDET_ALWAYS_INLINE WithDerivative<T> swish(const T& x) {
  const T divisor = 1.f + Math::exp(x * -1.f), y = Math::divide(x, divisor);
  return {y, y + Math::divide(1.f - y, divisor)};
}

// x tanh(ln(1 + e^x)) with one exponential: that tanh is n / (n + 2) for n = e^x (e^x + 2), and its
// derivative is 4 e^x (e^x + 1) / (n + 2)^2.
template <class Math, class T>
DUSKDET_ALWAYS_INLINE WithDerivative<T> mish(const T& x) {
  constexpr float kSaturated = 20;
  const T e = Math::exp(x, kSaturated), n = e * (e + 2.f), gate = Math::divide(n, n + 2.f);
  const T held = Math::minimum(x, kSaturated);
  return {x * gate, gate + held * 4.f * Math::divide(e, n + 2.f) * Math::divide(e + 1.f, n + 2.f)};
}

// The same as x - x / (n / 2 + 1), which stays right when e^x overflows. It saves a GPU's epilogue three
// instructions in nine, but its error is 1e-7 of x, not of the result.
template <class Math>
DUSKDET_ALWAYS_INLINE float mish_in_fewer_steps(float x) {
  constexpr float kLog2e = 1.44269504f, kRootOf2 = 1.41421356f;
  const float e = Math::exp2(fmaf(x, kLog2e, -0.5f));  // e^x over the root of 2.
  return fmaf(-x, Math::divide(1, fmaf(e, e + kRootOf2, 1)), x);
}

// Linear, leaky, relu and relie are max(x, slope x).
DUSKDET_ALWAYS_INLINE bool is_rectifier(Activation activation) {
  return activation == Activation::kLinear || activation == Activation::kLeaky ||
         activation == Activation::kRelu || activation == Activation::kRelie;
}

DUSKDET_ALWAYS_INLINE float negative_slope(Activation rectifier) {
  return rectifier == Activation::kLeaky   ? 0.1f
         : rectifier == Activation::kRelu  ? 0
         : rectifier == Activation::kRelie ? 0.01f
                                           : 1;
}

DUSKDET_PORTABLE float stair(float x) {
  const float whole = floorf(x), pairs = floorf(x / 2);
  return whole == 2 * pairs ? pairs : pairs + (x - whole);
}

DUSKDET_PORTABLE float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kLinear: return x;
    case Activation::kLeaky:
    case Activation::kRelie: return x > 0 ? x : negative_slope(activation) * x;
    case Activation::kRelu: return fmaxf(x, 0);
    case Activation::kRelu6: return fminf(fmaxf(x, 0), 6);
    case Activation::kRamp: return fmaxf(x, 0) + 0.1f * x;
    case Activation::kLogistic: return logistic(x);
    case Activation::kLoggy: return 2 * logistic(x) - 1;
    case Activation::kTanh: return tanhf(x);
    case Activation::kSwish: return swish<ExactMath>(x).value;
    case Activation::kMish: return mish<ExactMath>(x).value;
    case Activation::kHardMish: return x > 0 ? x : x > -2 ? x * x / 2 + x : 0;
    case Activation::kElu: return x >= 0 ? x : expm1f(x);
    case Activation::kSelu: return 1.0507f * (x >= 0 ? x : 1.6732f * expm1f(x));
    case Activation::kGelu: return 0.5f * x * (1 + tanhf(0.797885f * x + 0.035677f * x * x * x));
    case Activation::kHardtan: return fminf(fmaxf(x, -1), 1);
    case Activation::kLhtan: return x < 0 ? 0.001f * x : x > 1 ? 1 + 0.001f * (x - 1) : x;
    case Activation::kPlse: return x < -4 ? 0.01f * (x + 4) : x > 4 ? 1 + 0.01f * (x - 4) : x / 8 + 0.5f;
    case Activation::kStair: return stair(x);
  }
  return x;
}

// The true derivative at x, whose activation is y, and at a kink Darknet's choice.
DUSKDET_PORTABLE float derivative(Activation activation, float x, float y) {
  switch (activation) {
    case Activation::kLinear:
    case Activation::kLeaky:
    case Activation::kRelu:
    case Activation::kRelie: return x > 0 ? 1 : negative_slope(activation);
    case Activation::kRelu6: return x > 0 && x < 6;
    case Activation::kRamp: return x > 0 ? 1.1f : 0.1f;
    case Activation::kLogistic: return y * (1 - y);
    case Activation::kLoggy: return (1 - y * y) / 2;
    case Activation::kTanh: return 1 - y * y;
    case Activation::kSwish: return swish<ExactMath>(x).derivative;
    case Activation::kMish: return mish<ExactMath>(x).derivative;
    case Activation::kHardMish: return x > 0 ? 1 : x > -2 ? x + 1 : 0;
    case Activation::kElu: return x >= 0 ? 1 : y + 1;
    case Activation::kSelu: return x >= 0 ? 1.0507f : y + 1.0507f * 1.6732f;
    case Activation::kGelu: {
      const float t = tanhf(0.797885f * x + 0.035677f * x * x * x);
      return 0.5f * (1 + t) + 0.5f * x * (1 - t * t) * (0.797885f + 3 * 0.035677f * x * x);
    }
    case Activation::kHardtan: return x > -1 && x < 1;
    case Activation::kLhtan: return x > 0 && x < 1 ? 1 : 0.001f;
    case Activation::kPlse: return x >= -4 && x <= 4 ? 0.125f : 0.01f;
    case Activation::kStair: return y != floorf(y);
  }
  return 1;
}

}  // namespace duskdet
