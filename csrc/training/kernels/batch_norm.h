// Batch norm and its activation, fused both ways: the backward pass computes the activation's input again.
#pragma once

#include "passes/differentiate.h"
#include "training/kernels/derivative.h"
#include "training/kernels/update.h"
#include "training/kernels/view.h"

namespace duskdet::training {

// Per channel. The output is activation((x - mean) gain + bias), and with g the gradient of the activation's
// input, that of x is g gain - shift - (x - mean) tilt.
struct BatchNormTerms {
  Array<float> mean, inverse_deviation, gain, shift, tilt;
  Array<const float> scale, bias;

  BatchNormTerms(const BatchNorm& op, const BoundNode& node)
      : scale{node.parameters.value(op.scale)}, bias{node.parameters.value(op.bias)} {
    Array<float>* const rows[kBatchNormSavedRows] = {&mean, &inverse_deviation, &gain, &shift, &tilt};
    const std::size_t row_bytes = round_up(node.output.shape.c, kPack) * sizeof(float);
    for (int i = 0; i < kBatchNormSavedRows; ++i) *rows[i] = {node.saved + i * row_bytes};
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

// Turns each channel's sum of x - origin, and that of its square, into the statistics of the batch.
struct FinishStatistics {
  BatchNormTerms terms;
  Array<float> mean_share, variance_share;
  Array<const MiniBatchInfo> batch_info;
  int uses, later_uses;
  double count;

  FinishStatistics(const BatchNorm& op, const BoundNode& node)
      : terms(op, node),
        mean_share{node.parameters.gradient(op.mean)},
        variance_share{node.parameters.gradient(op.variance)},
        batch_info{node.batch_info},
        uses(node.uses),
        later_uses(node.later_uses),
        count(static_cast<double>(node.output.shape.pixels())) {}

  DUSKDET_PORTABLE void operator()(int, int c, const double* sums, float origin = 0) const {
    const double offset = sums[0] / count, spread = sums[1] / count - offset * offset;
    const double variance = spread < 0 ? 0 : spread;
    const auto mean = static_cast<float>(origin + offset);
    terms.set_statistics(c, mean, static_cast<float>(variance));
    const float weight = rolling_weight(batch_info->later_mini_batches * uses + later_uses);
    mean_share[c] += weight * mean;
    variance_share[c] += weight * static_cast<float>(count > 1 ? variance * count / (count - 1) : variance);
  }
};

template <class Launcher>
void measure_batch_statistics(Launcher& launcher, const BoundNode& node) {
  const FinishStatistics finish(std::get<BatchNorm>(node.op), node);
  const ViewOn<Launcher> in = node.inputs[0];
  // Measured from a value of the batch, a mean far from 0 does not swamp the variance.
  const int origin = in.pixel(0, in.shape.h / 2, in.shape.w / 2);
  launcher.template sum<2, kLight>(
      in.shape, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const Pack offset = in.pack(coord) - in.pack(origin, coord.c);
        sums[0] = sums[0] + offset;
        sums[1] = sums[1] + offset * offset;
      },
      DUSKDET_KERNEL(int, int c, const double* sums) { finish(0, c, sums, in.value(origin, c)); });
}

template <class Launcher, class Function>
void normalise(Launcher& launcher, const BatchNormTerms terms, const BoundNode& node, Function function) {
  const ViewOn<Launcher> in = node.inputs[0];
  launcher.template fill_packs<kIsLight<Function>>(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        return function(terms.normalised(in.pack(coord) - terms.mean.pack(coord.c), coord.c)).value;
      });
}

template <class Launcher>
void forward(Launcher& launcher, const BatchNorm& op, const Forward& node) {
  const BatchNormTerms terms(op, node);
  if (node.fixed_statistics) {
    const Array<const float> mean{node.parameters.value(op.mean)},
        variance{node.parameters.value(op.variance)};
    launcher.for_each(
        node.output.shape.c,
        DUSKDET_KERNEL(std::int64_t c) { terms.set_statistics(static_cast<int>(c), mean[c], variance[c]); });
  } else if (!node.is_measured) {
    measure_batch_statistics(launcher, node);
  }
  with_activation(op.activation, [&](auto function) { normalise(launcher, terms, node, function); });
}

// Not a lambda, so that one kernel serves all activations.
struct FinishParameterGradients {
  BatchNormTerms terms;
  Array<float> bias_gradient, scale_gradient;
  std::int64_t count;

  DUSKDET_PORTABLE void operator()(int, int c, const double* sums) const {
    const auto of_bias = static_cast<float>(sums[0]);
    const float of_scale = static_cast<float>(sums[1]) * terms.inverse_deviation[c];
    const float share = terms.gain[c] / static_cast<float>(count);
    bias_gradient[c] += of_bias;
    scale_gradient[c] += of_scale;
    terms.shift[c] = share * of_bias;
    terms.tilt[c] = share * of_scale * terms.inverse_deviation[c];
  }
};

template <class Launcher, class Function>
void add_batch_norm_parameter_gradients(Launcher& launcher, const BatchNorm& op, const BoundNode& node,
                                        Function function) {
  const BatchNormTerms terms(op, node);
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;

  launcher.template sum<2, kIsLight<Function>>(
      in.shape, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const Pack centred = in.pack(coord) - terms.mean.pack(coord.c);
        const Pack before = gradient.pack(coord) * function(terms.normalised(centred, coord.c)).derivative;
        sums[0] = sums[0] + before;
        sums[1] = sums[1] + before * centred;
      },
      FinishParameterGradients{terms,
                               {node.parameters.gradient(op.bias)},
                               {node.parameters.gradient(op.scale)},
                               in.shape.pixels()});
}

template <class Launcher>
void backward_weights(Launcher& launcher, const BatchNorm& op, const BackwardWeights& node) {
  with_activation(op.activation,
                  [&](auto function) { add_batch_norm_parameter_gradients(launcher, op, node, function); });
}

template <class Launcher, class Function>
void batch_norm_input_gradient(Launcher& launcher, const BatchNormTerms terms, const Backward& node,
                               Function function) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  launcher.template fill_packs<kIsLight<Function>>(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const int c = coord.c;
        const Pack centred = in.pack(coord) - terms.mean.pack(c);
        const Pack before = gradient.pack(coord) * function(terms.normalised(centred, c)).derivative;
        return before * terms.gain.pack(c) - terms.shift.pack(c) - centred * terms.tilt.pack(c);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const BatchNorm& op, const Backward& node) {
  with_activation(op.activation,
                  [&](auto function) { batch_norm_input_gradient(launcher, {op, node}, node, function); });
}

// An activation on its own.

template <class Launcher, class Function>
void apply_activation(Launcher& launcher, const Forward& node, Function function) {
  const ViewOn<Launcher> in = node.inputs[0];
  launcher.fill_packs(
      node.output, false, DUSKDET_KERNEL(Coord coord) { return function(in.pack(coord)).value; });
}

template <class Launcher>
void forward(Launcher& launcher, const Activate& op, const Forward& node) {
  with_activation(op.activation, [&](auto function) { apply_activation(launcher, node, function); });
}

template <class Launcher, class Function>
void activation_input_gradient(Launcher& launcher, const Backward& node, Function function) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  launcher.fill_packs(
      node.target(), node.accumulate,
      DUSKDET_KERNEL(Coord coord) { return gradient.pack(coord) * function(in.pack(coord)).derivative; });
}

template <class Launcher>
void backward(Launcher& launcher, const Activate& op, const Backward& node) {
  with_activation(op.activation, [&](auto function) { activation_input_gradient(launcher, node, function); });
}

}  // namespace duskdet::training
