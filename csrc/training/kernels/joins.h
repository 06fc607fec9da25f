// Sums and products of tensors, and dropout's product with a mask.
#pragma once

#include <cmath>

#include "training/kernels/spatial.h"

namespace duskdet::training {

// The factors a_i of a weighted Add, computed from its raw weights w_i wherever they are needed.
struct AddFactors {
  static constexpr float kMinWeight = 0.001f;

  Array<const float> weights;
  int inputs, columns;  // One column, or one for each channel.
  Add::Normalization normalization;

  AddFactors(const Add& op, const BoundNode& node)
      : weights{op.weights ? node.parameters.value(*op.weights) : Address{}},
        inputs(static_cast<int>(node.inputs.size())),
        columns(op.per_channel ? node.output.shape.c : 1),
        normalization(op.normalization) {}

  DUSKDET_PORTABLE float raw(int input, int c) const {
    return weights[input * columns + (columns > 1 ? c : 0)];
  }

  DUSKDET_PORTABLE int heaviest(int c) const {
    int best = 0;
    DUSKDET_ROLLED
    for (int i = 1; i < inputs; ++i) best = raw(i, c) > raw(best, c) ? i : best;
    return best;
  }

  DUSKDET_PORTABLE float positive(int input, int c) const {
    return normalization == Add::Normalization::kRelu ? fmaxf(raw(input, c), kMinWeight)
                                                      : expf(raw(input, c) - raw(heaviest(c), c));
  }

  DUSKDET_PORTABLE float divisor(int c) const {
    float sum = kNormalizationFloor;
    DUSKDET_ROLLED
    for (int i = 0; i < inputs; ++i) sum += positive(i, c);
    return sum;
  }

  DUSKDET_PORTABLE_CALL float operator()(int input, int c) const {
    if (!weights) return 1;
    return normalization == Add::Normalization::kNone ? raw(input, c) : positive(input, c) / divisor(c);
  }

  // The gradient of w_input. `of_factor(i)` is that of a_i.
  template <class OfFactor>
  DUSKDET_PORTABLE float gradient(int input, int c, const OfFactor& of_factor) const {
    if (normalization == Add::Normalization::kNone) return of_factor(input);
    float mean = 0;
    DUSKDET_ROLLED
    for (int i = 0; i < inputs; ++i) mean += (*this)(i, c) * of_factor(i);
    const float own = (of_factor(input) - mean) / divisor(c);
    if (normalization == Add::Normalization::kRelu) return raw(input, c) > kMinWeight ? own : 0;
    return own * positive(input, c) - (input == heaviest(c) ? mean * kNormalizationFloor / divisor(c) : 0);
  }
};

// How an input of an Add lies on its output: sampled if it is larger, spread if it is smaller.
struct Overlay {
  Shape input, output;
  int sample, spread;

  Overlay(Shape own, Shape sum)
      : input(own),
        output(sum),
        sample(own.w > sum.w ? own.w / sum.w : 1),
        spread(sum.w > own.w ? sum.w / own.w : 1) {}

  // The pixel of `to` that is paired with a place of the other tensor, or -1.
  DUSKDET_PORTABLE static int partner(const Coord& coord, Shape to, int divide, int multiply) {
    const int y = coord.y / divide * multiply, x = coord.x / divide * multiply;
    const bool paired =
        coord.c < to.c && coord.y % divide == 0 && coord.x % divide == 0 && y < to.h && x < to.w;
    return paired ? (coord.n * to.h + y) * to.w + x : -1;
  }
  DUSKDET_PORTABLE int source_of(const Coord& coord) const { return partner(coord, input, spread, sample); }
  DUSKDET_PORTABLE int target_of(const Coord& coord) const { return partner(coord, output, sample, spread); }
};

// One input's part in an Add, before its factor.
struct AddTerm {
  Overlay own, second;
  bool is_first;
  float alpha, beta;

  AddTerm(const Add& op, const BoundNode& node, std::size_t input)
      : own(node.inputs[input].shape, node.output.shape),
        second(node.inputs[1].shape, node.output.shape),
        is_first(input == 0),
        alpha(op.alpha),
        beta(op.beta) {}

  // For the first input, whose places are those of the output, `coord` matters.
  DUSKDET_PORTABLE float weight(const Coord& coord) const {
    return !is_first ? beta : second.source_of(coord) < 0 ? 1 : alpha;
  }
};

inline bool is_plain_sum(const Add& op, const BoundNode& node) {
  std::vector<Shape> shapes;
  for (const Tensor& input : node.inputs) shapes.push_back(input.shape);
  return duskdet::is_plain_sum(op, shapes);
}

template <class Launcher>
void forward(Launcher& launcher, const Add& op, const Forward& node) {
  if (is_plain_sum(op, node)) {
    const ViewOn<Launcher> first = node.inputs[0], second = node.inputs[1];
    launcher.template fill_packs<kLight>(
        node.output, false, DUSKDET_KERNEL(Coord coord) { return first.pack(coord) + second.pack(coord); });
    for (std::size_t i = 2; i < node.inputs.size(); ++i) copy(launcher, node.inputs[i], node.output, true);
    return;
  }
  const AddFactors factors(op, node);
  for (int i = 0; i < factors.inputs; ++i) {
    const ViewOn<Launcher> in = node.inputs[i];
    const AddTerm term(op, node, i);
    launcher.fill_values(
        node.output, i > 0, DUSKDET_KERNEL(Coord coord) {
          const int source = term.own.source_of(coord);
          return source < 0 ? 0.f : term.weight(coord) * factors(i, coord.c) * in.value(source, coord.c);
        });
  }
}

template <class Launcher>
void backward(Launcher& launcher, const Add& op, const Backward& node) {
  if (is_plain_sum(op, node)) return copy(launcher, node.gradient, node.target(), node.accumulate);
  const ViewOn<Launcher> gradient = node.gradient;
  const AddFactors factors(op, node);
  const AddTerm term(op, node, node.input);
  const int input = node.input;
  launcher.fill_values(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const int target = term.own.target_of(coord);
        return target < 0 ? 0.f
                          : term.weight(coord) * factors(input, coord.c) * gradient.value(target, coord.c);
      });
}

template <class Launcher>
void backward_weights(Launcher& launcher, const Add& op, const BackwardWeights& node) {
  const ViewOn<Launcher> gradient = node.gradient;
  const AddFactors factors(op, node);
  const Array<float> factor_gradients{node.saved}, weight_gradients{node.parameters.gradient(*op.weights)};
  const int channels = gradient.shape.c;
  for (int i = 0; i < factors.inputs; ++i) {
    const ViewOn<Launcher> in = node.inputs[i];
    const AddTerm term(op, node, i);
    launcher.template sum<1>(
        gradient.shape, SumOver::kBatch,
        DUSKDET_KERNEL(Coord coord, Pack * sums) {
          const int source = term.own.source_of(coord);
          if (source < 0) return;
          const Pack weights = make_pack([&](int lane) {
            return term.weight({coord.pixel, coord.n, coord.y, coord.x, coord.c + lane});
          });
          sums[0] = sums[0] + weights * gradient.pack(coord) * in.pack(source, coord.c);
        },
        DUSKDET_KERNEL(int, int c, const double* sums) {
          factor_gradients[i * channels + c] = c < in.shape.c ? static_cast<float>(sums[0]) : 0;
        });
  }
  launcher.for_each(
      std::int64_t{factors.inputs} * factors.columns, DUSKDET_KERNEL(std::int64_t index) {
        const int column = static_cast<int>(index % factors.columns);
        weight_gradients[index] +=
            factors.gradient(static_cast<int>(index / factors.columns), column, [&](int input) {
              float sum = 0;
              DUSKDET_ROLLED
              for (int c = column; c < channels; c += factors.columns)
                sum += factor_gradients[input * channels + c];
              return sum;
            });
      });
}

// The product of a tensor and factors that are broadcast over it.
template <class Launcher>
void multiply(Launcher& launcher, const ViewOn<Launcher> in, const ViewOn<Launcher> factors,
              Multiply::Broadcast over, const Tensor& target, bool accumulate) {
  launcher.fill_packs(
      target, accumulate, DUSKDET_KERNEL(Coord coord) {
        if (over == Multiply::Broadcast::kChannels) return in.pack(coord) * factors.value(coord.pixel, 0);
        return in.pack(coord) *
               factors.pack(over == Multiply::Broadcast::kPixels ? coord.n : coord.pixel, coord.c);
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Multiply& op, const Forward& node) {
  multiply(launcher, node.inputs[0], node.inputs[1], op.over, node.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Multiply& op, const Backward& node) {
  if (node.input == 0 || op.over == Multiply::Broadcast::kNothing) {
    return multiply(launcher, node.gradient, node.inputs[1 - node.input], op.over, node.target(),
                    node.accumulate);
  }
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient, target = node.target();
  const bool accumulate = node.accumulate;
  if (op.over == Multiply::Broadcast::kPixels) {
    launcher.template sum<1>(
        in.shape, SumOver::kImage,
        DUSKDET_KERNEL(Coord coord, Pack * sums) {
          sums[0] = sums[0] + in.pack(coord) * gradient.pack(coord);
        },
        DUSKDET_KERNEL(int n, int c, const double* sums) {
          put(target.at(n, c), static_cast<float>(sums[0]), accumulate);
        });
    return;
  }
  launcher.fill_values(
      target, accumulate, DUSKDET_KERNEL(Coord coord) {
        float sum = 0;
        DUSKDET_ROLLED
        for (int c = 0; c < in.shape.c; ++c) sum += in.value(coord.pixel, c) * gradient.value(coord.pixel, c);
        return sum;
      });
}

// The mask is not stored: both passes draw it from the same key, 16 bits for each value.
template <class Launcher>
void drop(Launcher& launcher, const Dropout& op, const BoundNode& node, const ViewOn<Launcher> source,
          const Tensor& target, bool accumulate) {
  const Array<const MiniBatchInfo> batch_info{node.batch_info};
  const int number = node.number;
  const float threshold = op.probability * 0x10000, scale = 1 / (1 - op.probability);
  launcher.fill_packs(
      target, accumulate, DUSKDET_KERNEL(Coord coord) {
        const std::uint64_t key = random_bits(batch_info->dropout_key, number);
        const std::uint64_t index = std::uint64_t{2} * (std::int64_t{coord.pixel} * source.shape.c + coord.c);
        const std::uint64_t low = random_bits(key, index), high = random_bits(key, index + 1);
        const Pack drawn = make_pack([&](int i) {
          return static_cast<float>(static_cast<int>((i < 4 ? low : high) >> (i % 4 * 16) & 0xffff));
        });
        return where_greater(threshold, drawn, 0, source.pack(coord) * scale);
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Dropout& op, const Forward& node) {
  drop(launcher, op, node, node.inputs[0], node.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Dropout& op, const Backward& node) {
  drop(launcher, op, node, node.gradient, node.target(), node.accumulate);
}

}  // namespace duskdet::training
