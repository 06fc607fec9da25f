// Activations together with their derivatives.
#pragma once

#include <cmath>

#include "math/activation.h"
#include "training/kernels/pack.h"

namespace duskdet {

struct Activated {
  Pack value, derivative;
};

// The activations that published detectors use throughout. Kernels are compiled for each of them.
struct LeakyRelu {  // Linear, leaky, relu and relie.
  float negative_slope;

  DUSKDET_PORTABLE Activated operator()(const Pack& x) const {
    const Pack derivative = where_greater(x, 0, 1, negative_slope);
    return {x * derivative, derivative};
  }
};

struct Swish {
  DUSKDET_PORTABLE Activated operator()(const Pack& x) const {
    const Pack gate = fast_reciprocal(1 + fast_exp(x * -1)), y = x * gate;
    return {y, y + gate * (1 - y)};
  }
};

// With n = e^x (e^x + 2), the gate tanh(ln(1 + e^x)) is n / (n + 2).
// Its derivative is 4 e^x (e^x + 1) / (n + 2)^2.
struct Mish {
  DUSKDET_PORTABLE Activated operator()(const Pack& x) const {
    const Pack clamped = minimum(x, 20), e = fast_exp(clamped);
    const Pack n = e * (e + 2), share = fast_reciprocal(n + 2), gate = n * share;
    return {x * gate, gate + clamped * 4 * (e * share) * ((e + 1) * share)};
  }
};

// The true derivative, and at a kink Darknet's choice.
DUSKDET_PORTABLE float derivative(Activation activation, float x, float y) {
  switch (activation) {
    case Activation::kLinear: return 1;
    case Activation::kLeaky: return x > 0 ? 1 : 0.1f;
    case Activation::kRelu: return x > 0;
    case Activation::kRelu6: return x > 0 && x < 6;
    case Activation::kRelie: return x > 0 ? 1 : 0.01f;
    case Activation::kRamp: return x > 0 ? 1.1f : 0.1f;
    case Activation::kLogistic: return y * (1 - y);
    case Activation::kLoggy: return (1 - y * y) / 2;
    case Activation::kTanh: return 1 - y * y;
    case Activation::kSwish:
    case Activation::kMish: return NAN;  // They have the objects above.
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

struct AnyActivation {
  Activation activation;

  DUSKDET_PORTABLE Activated operator()(const Pack& x) const {
    const Pack y = make_pack([&](int i) { return value_at(activation, x[i]); });
    return {y, make_pack([&](int i) { return derivative_at(activation, x[i], y[i]); })};
  }

  // One copy of each switch, not one for each lane of each kernel.
  DUSKDET_PORTABLE_CALL static float value_at(Activation which, float x) { return activate(which, x); }
  DUSKDET_PORTABLE_CALL static float derivative_at(Activation which, float x, float y) {
    return derivative(which, x, y);
  }
};

// Calls `use` with the quickest of the function objects above that computes `activation`.
template <class Use>
void with_activation(Activation activation, const Use& use) {
  switch (activation) {
    case Activation::kLinear:
    case Activation::kLeaky:
    case Activation::kRelu:
    case Activation::kRelie: return use(LeakyRelu{derivative(activation, -1, 0)});
    case Activation::kSwish: return use(Swish{});
    case Activation::kMish: return use(Mish{});
    default: return use(AnyActivation{activation});
  }
}

}  // namespace duskdet
