// Winograd's minimal filtering along one axis, for three taps. A tile applies it down and then across.
//
// `outputs` results take fewer products than taps * outputs: inputs and weights are each transformed to their
// values at a few points, multiplied point by point, and transformed back. The points of a shorter tile are
// the first few of a longer one's, so the ragged tiles at a map's edge cost less and share the transformed
// weights.
//
// Everything here is evaluated at compile time, so it is safe to use in simd/.
#pragma once

namespace duskdet::cpu {

enum class WinogradScheme {
  kFour,     // F(4, 3): 6 products for 12.
  kSix,      // F(6, 3): 8 products for 18, with several times the rounding error.
  kStrided,  // Stride 2: F(4, 2) on the even inputs, and the middle tap alone on the odd ones. 9 for 12.
  kTwo,      // F(2, 3): 4 products for 6, with so little error that they can be in bf16.
};

inline constexpr int kMaxWinogradPoints = 9;

struct SmallMatrix {
  int rows = 0, columns = 0;
  double at[kMaxWinogradPoints][kMaxWinogradPoints] = {};
};

struct WinogradAxis {
  SmallMatrix input;    // [point][input]
  SmallMatrix output;   // [output][point]
  SmallMatrix weights;  // [distinct weight][tap]
  int weight_of[kMaxWinogradPoints] = {};
};

namespace winograd_detail {

// The points are 0, infinity, and then the finite ones from `values[2]` on. Pairs of opposite sign share
// arithmetic, and reciprocal pairs keep the rounding error least.
struct Points {
  double values[kMaxWinogradPoints];
};
inline constexpr int kInfinity = 1;

consteval Points points_of(WinogradScheme scheme) {
  constexpr double kRootTwo = 1.4142135623730951;
  if (scheme == WinogradScheme::kFour) return {{0, 0, kRootTwo / 2, -kRootTwo / 2, kRootTwo, -kRootTwo}};
  return {{0, 0, 1, -1, 0.5, -0.5, 2, -2}};
}

consteval double power(double base, int exponent) {
  double result = 1;
  for (int i = 0; i < exponent; ++i) result *= base;
  return result;
}

// Toom-Cook. Row p of the input transform is the polynomial whose roots are all other finite points.
consteval WinogradAxis interpolate(Points points, int outputs, int taps) {
  const int count = outputs + taps - 1;
  WinogradAxis axis{{count, count}, {outputs, count}, {count, taps}};
  for (int p = 0; p < count; ++p) {
    double* polynomial = axis.input.at[p];
    polynomial[0] = 1;
    double value_at_p = 1;
    for (int root = 0; root < count; ++root) {
      if (root == p || root == kInfinity) continue;
      for (int k = count - 1; k >= 0; --k) {
        polynomial[k] = (k > 0 ? polynomial[k - 1] : 0) - points.values[root] * polynomial[k];
      }
      value_at_p *= points.values[p] - points.values[root];
    }
    for (int i = 0; i < outputs; ++i) {
      axis.output.at[i][p] = p == kInfinity ? i == outputs - 1 : power(points.values[p], i) / value_at_p;
    }
    for (int k = 0; k < taps; ++k)
      axis.weights.at[p][k] = p == kInfinity ? k == taps - 1 : power(points.values[p], k);
    axis.weight_of[p] = p;
  }
  return axis;
}

consteval WinogradAxis interleave_phases(Points points, int outputs) {
  // Where each point of the even phase, and each input of the odd phase, stands among the nine.
  constexpr int kEvenPlace[] = {0, 1, 4, 5, 7}, kOddPlace[] = {2, 3, 6, 8};
  const WinogradAxis even = interpolate(points, outputs, 2);
  const int count = 2 * outputs + 1;
  WinogradAxis axis{{count, count}, {outputs, count}, {outputs + 2, 3}};
  axis.weights.at[0][1] = 1;
  for (int i = 0; i < outputs; ++i)
    axis.input.at[kOddPlace[i]][2 * i + 1] = axis.output.at[i][kOddPlace[i]] = 1;
  for (int p = 0; p <= outputs; ++p) {
    for (int k = 0; k <= outputs; ++k) axis.input.at[kEvenPlace[p]][2 * k] = even.input.at[p][k];
    for (int i = 0; i < outputs; ++i) axis.output.at[i][kEvenPlace[p]] = even.output.at[i][p];
    for (int k = 0; k < 2; ++k) axis.weights.at[p + 1][2 * k] = even.weights.at[p][k];
    axis.weight_of[kEvenPlace[p]] = p + 1;
  }
  return axis;
}

}  // namespace winograd_detail

consteval int full_tile(WinogradScheme scheme) {
  return scheme == WinogradScheme::kSix ? 6 : scheme == WinogradScheme::kTwo ? 2 : 4;
}

// For a tile of `outputs`, from 1 to full_tile(scheme).
consteval WinogradAxis winograd_axis(WinogradScheme scheme, int outputs) {
  using namespace winograd_detail;
  return scheme == WinogradScheme::kStrided ? interleave_phases(points_of(scheme), outputs)
                                            : interpolate(points_of(scheme), outputs, 3);
}

}  // namespace duskdet::cpu
