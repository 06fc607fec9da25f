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

  AddFactors(const Add& op, const Site& at)
      : weights{op.weights ? at.parameters.value(*op.weights) : Address{}},
        inputs(static_cast<int>(at.inputs.size())),
        columns(op.per_channel ? at.output.shape.c : 1),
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
    if (!weights.address.bits) return 1;
    return normalization == Add::Normalization::kNone ? raw(input, c) : positive(input, c) / divisor(c);
  }

  // The delta of w_input. `of_factor(i)` is that of a_i.
  template <class OfFactor>
  DUSKDET_PORTABLE float delta(int input, int c, const OfFactor& of_factor) const {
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
  DUSKDET_PORTABLE static int partner(const Place& place, Shape to, int divide, int multiply) {
    const int y = place.y / divide * multiply, x = place.x / divide * multiply;
    const bool paired =
        place.c < to.c && place.y % divide == 0 && place.x % divide == 0 && y < to.h && x < to.w;
    return paired ? (place.n * to.h + y) * to.w + x : -1;
  }
  DUSKDET_PORTABLE int source_of(const Place& place) const { return partner(place, input, spread, sample); }
  DUSKDET_PORTABLE int target_of(const Place& place) const { return partner(place, output, sample, spread); }
};

// One input's part in an Add, before its factor.
struct AddTerm {
  Overlay own, second;
  bool is_first;
  float alpha, beta;

  AddTerm(const Add& op, const Site& at, std::size_t input)
      : own(at.inputs[input].shape, at.output.shape),
        second(at.inputs[1].shape, at.output.shape),
        is_first(input == 0),
        alpha(op.alpha),
        beta(op.beta) {}

  // For the first input, whose places are those of the output, `place` matters.
  DUSKDET_PORTABLE float weight(const Place& place) const {
    return !is_first ? beta : second.source_of(place) < 0 ? 1 : alpha;
  }
};

inline bool is_plain_sum(const Add& op, const Site& at) {
  std::vector<Shape> shapes;
  for (const Tensor& input : at.inputs) shapes.push_back(input.shape);
  return duskdet::is_plain_sum(op, shapes);
}

template <class Launcher>
void forward(Launcher& launcher, const Add& op, const Forward& at) {
  if (is_plain_sum(op, at)) {
    const ViewOn<Launcher> first = at.inputs[0], second = at.inputs[1];
    launcher.template fill_packs<kLight>(
        at.output, false, DUSKDET_KERNEL(Place place) { return first.pack(place) + second.pack(place); });
    for (std::size_t i = 2; i < at.inputs.size(); ++i) copy(launcher, at.inputs[i], at.output, true);
    return;
  }
  const AddFactors factors(op, at);
  for (int i = 0; i < factors.inputs; ++i) {
    const ViewOn<Launcher> in = at.inputs[i];
    const AddTerm term(op, at, i);
    launcher.fill_values(
        at.output, i > 0, DUSKDET_KERNEL(Place place) {
          const int source = term.own.source_of(place);
          return source < 0 ? 0.f : term.weight(place) * factors(i, place.c) * in.value(source, place.c);
        });
  }
}

template <class Launcher>
void backward(Launcher& launcher, const Add& op, const Backward& at) {
  if (is_plain_sum(op, at)) return copy(launcher, at.delta, at.target(), at.accumulate);
  const ViewOn<Launcher> delta = at.delta;
  const AddFactors factors(op, at);
  const AddTerm term(op, at, at.input);
  const int input = at.input;
  launcher.fill_values(
      at.target(), at.accumulate, DUSKDET_KERNEL(Place place) {
        const int target = term.own.target_of(place);
        return target < 0 ? 0.f : term.weight(place) * factors(input, place.c) * delta.value(target, place.c);
      });
}

template <class Launcher>
void learn(Launcher& launcher, const Add& op, const Learn& at) {
  const ViewOn<Launcher> delta = at.delta;
  const AddFactors factors(op, at);
  const Array<float> factor_deltas{at.memo}, weight_deltas{at.parameters.delta(*op.weights)};
  const int channels = delta.shape.c;
  for (int i = 0; i < factors.inputs; ++i) {
    const ViewOn<Launcher> in = at.inputs[i];
    const AddTerm term(op, at, i);
    launcher.template sum<1>(
        delta.shape, SumOver::kBatch,
        DUSKDET_KERNEL(Place place, Pack * sums) {
          const int source = term.own.source_of(place);
          if (source < 0) return;
          const Pack weights = make_pack([&](int lane) {
            return term.weight({place.pixel, place.n, place.y, place.x, place.c + lane});
          });
          sums[0] = sums[0] + weights * delta.pack(place) * in.pack(source, place.c);
        },
        DUSKDET_KERNEL(int, int c, const double* sums) {
          factor_deltas[i * channels + c] = c < in.shape.c ? static_cast<float>(sums[0]) : 0;
        });
  }
  launcher.for_each(
      std::int64_t{factors.inputs} * factors.columns, DUSKDET_KERNEL(std::int64_t index) {
        const int column = static_cast<int>(index % factors.columns);
        weight_deltas[index] +=
            factors.delta(static_cast<int>(index / factors.columns), column, [&](int input) {
              float sum = 0;
              DUSKDET_ROLLED
              for (int c = column; c < channels; c += factors.columns)
                sum += factor_deltas[input * channels + c];
              return sum;
            });
      });
}

// The product of a tensor and factors that are broadcast over it.
template <class Launcher>
void multiply(Launcher& launcher, const ViewOn<Launcher> in, const ViewOn<Launcher> factors,
              Multiply::Broadcast over, const Tensor& target, bool accumulate) {
  launcher.fill_packs(
      target, accumulate, DUSKDET_KERNEL(Place place) {
        if (over == Multiply::Broadcast::kChannels) return in.pack(place) * factors.value(place.pixel, 0);
        return in.pack(place) *
               factors.pack(over == Multiply::Broadcast::kPixels ? place.n : place.pixel, place.c);
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Multiply& op, const Forward& at) {
  multiply(launcher, at.inputs[0], at.inputs[1], op.over, at.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Multiply& op, const Backward& at) {
  if (at.input == 0 || op.over == Multiply::Broadcast::kNothing) {
    return multiply(launcher, at.delta, at.inputs[1 - at.input], op.over, at.target(), at.accumulate);
  }
  const ViewOn<Launcher> in = at.inputs[0], delta = at.delta, target = at.target();
  const bool accumulate = at.accumulate;
  if (op.over == Multiply::Broadcast::kPixels) {
    launcher.template sum<1>(
        in.shape, SumOver::kImage,
        DUSKDET_KERNEL(Place place, Pack * sums) { sums[0] = sums[0] + in.pack(place) * delta.pack(place); },
        DUSKDET_KERNEL(int n, int c, const double* sums) {
          put(target.at(n, c), static_cast<float>(sums[0]), accumulate);
        });
    return;
  }
  launcher.fill_values(
      target, accumulate, DUSKDET_KERNEL(Place place) {
        float sum = 0;
        DUSKDET_ROLLED
        for (int c = 0; c < in.shape.c; ++c) sum += in.value(place.pixel, c) * delta.value(place.pixel, c);
        return sum;
      });
}

// The mask is not stored: both passes draw it from the same key, 16 bits for each value.
template <class Launcher>
void drop(Launcher& launcher, const Dropout& op, const Site& at, const ViewOn<Launcher> source,
          const Tensor& target, bool accumulate) {
  const Array<const Pass> pass{at.pass};
  const int number = at.number;
  const float threshold = op.probability * 0x10000, scale = 1 / (1 - op.probability);
  launcher.fill_packs(
      target, accumulate, DUSKDET_KERNEL(Place place) {
        const std::uint64_t key = random_bits(pass->dropout_key, number);
        const std::uint64_t index = std::uint64_t{2} * (std::int64_t{place.pixel} * source.shape.c + place.c);
        const std::uint64_t low = random_bits(key, index), high = random_bits(key, index + 1);
        const Pack drawn = make_pack([&](int i) {
          return static_cast<float>(static_cast<int>((i < 4 ? low : high) >> (i % 4 * 16) & 0xffff));
        });
        return where_greater(threshold, drawn, 0, source.pack(place) * scale);
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Dropout& op, const Forward& at) {
  drop(launcher, op, at, at.inputs[0], at.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Dropout& op, const Backward& at) {
  drop(launcher, op, at, at.delta, at.target(), at.accumulate);
}

}  // namespace duskdet::training
