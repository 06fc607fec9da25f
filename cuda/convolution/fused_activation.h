// The activations that are worth a place in a convolution's epilogue.
#pragma once

#include <cmath>
#include <optional>

#include "core/activation.h"

namespace duskdet::cuda {

struct FusedActivation {
  enum Kind { kRectifier, kMish, kSwish, kLogistic } kind = kRectifier;
  float slope = 1, cap = INFINITY;  // A rectifier is min(max(x, slope x), cap).
};

inline std::optional<FusedActivation> fused_activation(Activation activation) {
  switch (activation) {
    case Activation::kLinear: return FusedActivation{};
    case Activation::kLeaky: return FusedActivation{.slope = 0.1f};
    case Activation::kRelie: return FusedActivation{.slope = 0.01f};
    case Activation::kRelu: return FusedActivation{.slope = 0};
    case Activation::kRelu6: return FusedActivation{.slope = 0, .cap = 6};
    case Activation::kMish: return FusedActivation{FusedActivation::kMish};
    case Activation::kSwish: return FusedActivation{FusedActivation::kSwish};
    case Activation::kLogistic: return FusedActivation{FusedActivation::kLogistic};
    default: return std::nullopt;
  }
}

}  // namespace duskdet::cuda
