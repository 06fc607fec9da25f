// Forward-mode differentiation by a box's four numbers, so that a loss is written as its formula alone.
#pragma once

#include "core/portable.h"

namespace duskdet {

struct Dual {
  static constexpr int kVariables = 4;

  float value = 0;
  float derivatives[kVariables] = {};

  DUSKDET_PORTABLE Dual(float constant) : value(constant) {}
  DUSKDET_PORTABLE Dual(float own_value, int variable) : value(own_value) { derivatives[variable] = 1; }

  // The chain rule, for a function of `a` and `b` with this value and these partial derivatives.
  DUSKDET_PORTABLE Dual(float own_value, const Dual& a, float by_a, const Dual& b, float by_b)
      : value(own_value) {
    for (int i = 0; i < kVariables; ++i) derivatives[i] = by_a * a.derivatives[i] + by_b * b.derivatives[i];
  }
};

DUSKDET_PORTABLE Dual operator+(const Dual& a, const Dual& b) { return {a.value + b.value, a, 1, b, 1}; }
DUSKDET_PORTABLE Dual operator-(const Dual& a, const Dual& b) { return {a.value - b.value, a, 1, b, -1}; }
DUSKDET_PORTABLE Dual operator*(const Dual& a, const Dual& b) {
  return {a.value * b.value, a, b.value, b, a.value};
}
DUSKDET_PORTABLE Dual operator/(const Dual& a, const Dual& b) {
  const float quotient = a.value / b.value;
  return {quotient, a, 1 / b.value, b, -quotient / b.value};
}
DUSKDET_PORTABLE Dual minimum(const Dual& a, const Dual& b) { return a.value < b.value ? a : b; }
DUSKDET_PORTABLE Dual maximum(const Dual& a, const Dual& b) { return a.value > b.value ? a : b; }

}  // namespace duskdet
