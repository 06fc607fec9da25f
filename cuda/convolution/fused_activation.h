// The activations that are worth a place in a convolution's epilogue.
#pragma once

#include <optional>

#include "math/activation.h"

namespace duskdet::cuda {

struct FusedActivation {
  // Those that take an exponential come last.
  enum Kind { kRectifier, kRelu6, kMish, kSwish, kLogistic } kind = kRectifier;
  float slope = 1;  // A rectifier is max(x, slope x).

  DUSKDET_PORTABLE bool is_exponential() const { return kind >= kMish; }
};

inline std::optional<FusedActivation> fused_activation(Activation activation) {
  if (is_rectifier(activation)) return FusedActivation{.slope = negative_slope(activation)};
  switch (activation) {
    case Activation::kRelu6: return FusedActivation{FusedActivation::kRelu6};
    case Activation::kMish: return FusedActivation{FusedActivation::kMish};
    case Activation::kSwish: return FusedActivation{FusedActivation::kSwish};
    case Activation::kLogistic: return FusedActivation{FusedActivation::kLogistic};
    default: return std::nullopt;
  }
}

}  // namespace duskdet::cuda
