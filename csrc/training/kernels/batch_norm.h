// Batch norm and its activation, fused both ways: the backward pass computes the activation's input again.
#pragma once

#include "passes/differentiate.h"
#include "training/kernels/derivative.h"
#include "training/kernels/update.h"
#include "training/kernels/view.h"

namespace duskdet::training {

// Per channel. The output is activation((x - mean) gain + bias), and with g the delta of the activation's
// input, that of x is g gain - shift - (x - mean) tilt.
struct BatchNormTerms {
  Array<float> mean, inverse_deviation, gain, shift, tilt;
  Array<const float> scale, bias;

  BatchNormTerms(const BatchNorm& op, const Site& at)
      : scale{at.parameters.value(op.scale)}, bias{at.parameters.value(op.bias)} {
    Array<float>* const rows[kBatchNormMemoRows] = {&mean, &inverse_deviation, &gain, &shift, &tilt};
    const std::size_t row_bytes = round_up(at.output.shape.c, kPack) * sizeof(float);
    for (int i = 0; i < kBatchNormMemoRows; ++i) *rows[i] = {at.memo + i * row_bytes};
  }

  DUSKDET_PORTABLE void set_statistics(int c, float own_mean, float variance) const {
    mean[c] = own_mean;
    inverse_deviation[c] = 1 / sqrtf(variance + kBatchNormEpsilon);
    gain[c] = scale[c] * inverse_deviation[c];
  }
  DUSKDET_PORTABLE Pack normalised(const Pack& centred, int c) const {
    return centred * gain.pack(c) + bias.pack(c);
  }
};

// The rare activations cost a call for each lane.
template <class Function>
inline constexpr bool kIsLight = !std::is_same_v<Function, AnyActivation>;

template <class Launcher>
void measure_batch(Launcher& launcher, const BatchNorm& op, const Site& at) {
  const BatchNormTerms terms(op, at);
  const ViewOn<Launcher> in = at.inputs[0];
  const Array<float> mean_share{at.parameters.delta(op.mean)},
      variance_share{at.parameters.delta(op.variance)};
  const Array<const Pass> pass{at.pass};
  const int uses = at.uses, later_uses = at.later_uses;
  const auto count = static_cast<double>(in.shape.pixels());
  // Measured from a value of the batch, a mean far from 0 does not swamp the variance.
  const int origin = in.pixel(0, in.shape.h / 2, in.shape.w / 2);
  launcher.template sum<2, kLight>(
      in.shape, SumOver::kBatch,
      DUSKDET_KERNEL(Place place, Pack * sums) {
        const Pack offset = in.pack(place) - in.pack(origin, place.c);
        sums[0] = sums[0] + offset;
        sums[1] = sums[1] + offset * offset;
      },
      DUSKDET_KERNEL(int, int c, const double* sums) {
        const double offset = sums[0] / count, spread = sums[1] / count - offset * offset;
        const double variance = spread < 0 ? 0 : spread;
        const auto mean = static_cast<float>(in.value(origin, c) + offset);
        terms.set_statistics(c, mean, static_cast<float>(variance));
        const float weight = rolling_weight(pass->later_mini_batches * uses + later_uses);
        mean_share[c] += weight * mean;
        variance_share[c] +=
            weight * static_cast<float>(count > 1 ? variance * count / (count - 1) : variance);
      });
}

template <class Launcher, class Function>
void normalise(Launcher& launcher, const BatchNormTerms terms, const Site& at, Function function) {
  const ViewOn<Launcher> in = at.inputs[0];
  launcher.template fill_packs<kIsLight<Function>>(
      at.output, false, DUSKDET_KERNEL(Place place) {
        return function(terms.normalised(in.pack(place) - terms.mean.pack(place.c), place.c)).value;
      });
}

template <class Launcher>
void forward(Launcher& launcher, const BatchNorm& op, const Forward& at) {
  const BatchNormTerms terms(op, at);
  if (at.fixed_statistics) {
    const Array<const float> mean{at.parameters.value(op.mean)}, variance{at.parameters.value(op.variance)};
    launcher.for_each(
        at.output.shape.c,
        DUSKDET_KERNEL(std::int64_t c) { terms.set_statistics(static_cast<int>(c), mean[c], variance[c]); });
  } else {
    measure_batch(launcher, op, at);
  }
  with_activation(op.activation, [&](auto function) { normalise(launcher, terms, at, function); });
}

// Not a lambda, so that one kernel serves all activations.
struct FinishLearning {
  BatchNormTerms terms;
  Array<float> bias_delta, scale_delta;
  std::int64_t count;

  DUSKDET_PORTABLE void operator()(int, int c, const double* sums) const {
    const auto of_bias = static_cast<float>(sums[0]);
    const float of_scale = static_cast<float>(sums[1]) * terms.inverse_deviation[c];
    const float share = terms.gain[c] / static_cast<float>(count);
    bias_delta[c] += of_bias;
    scale_delta[c] += of_scale;
    terms.shift[c] = share * of_bias;
    terms.tilt[c] = share * of_scale * terms.inverse_deviation[c];
  }
};

template <class Launcher, class Function>
void learn_batch_norm(Launcher& launcher, const BatchNorm& op, const Site& at, Function function) {
  const BatchNormTerms terms(op, at);
  const ViewOn<Launcher> in = at.inputs[0], delta = at.delta;

  launcher.template sum<2, kIsLight<Function>>(
      in.shape, SumOver::kBatch,
      DUSKDET_KERNEL(Place place, Pack * sums) {
        const Pack centred = in.pack(place) - terms.mean.pack(place.c);
        const Pack before = delta.pack(place) * function(terms.normalised(centred, place.c)).slope;
        sums[0] = sums[0] + before;
        sums[1] = sums[1] + before * centred;
      },
      FinishLearning{
          terms, {at.parameters.delta(op.bias)}, {at.parameters.delta(op.scale)}, in.shape.pixels()});
}

template <class Launcher>
void learn(Launcher& launcher, const BatchNorm& op, const Learn& at) {
  with_activation(op.activation, [&](auto function) { learn_batch_norm(launcher, op, at, function); });
}

template <class Launcher, class Function>
void pass_batch_norm(Launcher& launcher, const BatchNormTerms terms, const Backward& at, Function function) {
  const ViewOn<Launcher> in = at.inputs[0], delta = at.delta;
  launcher.template fill_packs<kIsLight<Function>>(
      at.target(), at.accumulate, DUSKDET_KERNEL(Place place) {
        const int c = place.c;
        const Pack centred = in.pack(place) - terms.mean.pack(c);
        const Pack before = delta.pack(place) * function(terms.normalised(centred, c)).slope;
        return before * terms.gain.pack(c) - terms.shift.pack(c) - centred * terms.tilt.pack(c);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const BatchNorm& op, const Backward& at) {
  with_activation(op.activation, [&](auto function) { pass_batch_norm(launcher, {op, at}, at, function); });
}

// An activation on its own.

template <class Launcher, class Function>
void apply_activation(Launcher& launcher, const Forward& at, Function function) {
  const ViewOn<Launcher> in = at.inputs[0];
  launcher.fill_packs(
      at.output, false, DUSKDET_KERNEL(Place place) { return function(in.pack(place)).value; });
}

template <class Launcher>
void forward(Launcher& launcher, const Activate& op, const Forward& at) {
  with_activation(op.activation, [&](auto function) { apply_activation(launcher, at, function); });
}

template <class Launcher, class Function>
void pass_activation(Launcher& launcher, const Backward& at, Function function) {
  const ViewOn<Launcher> in = at.inputs[0], delta = at.delta;
  launcher.fill_packs(
      at.target(), at.accumulate,
      DUSKDET_KERNEL(Place place) { return delta.pack(place) * function(in.pack(place)).slope; });
}

template <class Launcher>
void backward(Launcher& launcher, const Activate& op, const Backward& at) {
  with_activation(op.activation, [&](auto function) { pass_activation(launcher, at, function); });
}

}  // namespace duskdet::training
