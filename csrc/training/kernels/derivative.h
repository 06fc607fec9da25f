// The activations of math/activation.h and their derivatives, on packs.
#pragma once

#include <cmath>

#include "math/activation.h"
#include "training/kernels/pack.h"

namespace duskdet {

using Activated = WithDerivative<Pack>;

struct PackMath {
  DUSKDET_PORTABLE static Pack exp(const Pack& x) { return fast_exp(x); }
  DUSKDET_PORTABLE static Pack exp(const Pack& x, float max_x) { return fast_exp(minimum(x, max_x)); }
  DUSKDET_PORTABLE static Pack minimum(const Pack& x, float bound) { return duskdet::minimum(x, bound); }
  DUSKDET_PORTABLE static Pack divide(const Pack& a, const Pack& b) { return a * fast_reciprocal(b); }
};

// The activations that published detectors use throughout. Kernels are compiled for each of them.
struct LeakyRelu {
  float slope;

  DUSKDET_PORTABLE Activated operator()(const Pack& x) const {
    const Pack derivative = where_greater(x, 0, 1, slope);
    return {x * derivative, derivative};
  }
};

struct Swish {
  DUSKDET_PORTABLE Activated operator()(const Pack& x) const { return swish<PackMath>(x); }
};

struct Mish {
  DUSKDET_PORTABLE Activated operator()(const Pack& x) const { return mish<PackMath>(x); }
};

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
  if (is_rectifier(activation)) return use(LeakyRelu{negative_slope(activation)});
  switch (activation) {
    case Activation::kSwish: return use(Swish{});
    case Activation::kMish: return use(Mish{});
    default: return use(AnyActivation{activation});
  }
}

}  // namespace duskdet
