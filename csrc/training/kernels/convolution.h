// The three passes of a convolution, in terms of what a device has tuned:
//
//   launcher.convolve(op, weights, bias, input, output, accumulate)   The weights are in the graph's order.
//   launcher.convolve_and_sum(op, weights, bias, input, output, finish) -> bool   If kSumsAsItConvolves.
//   launcher.convolve_turned(op, weights, input, output, accumulate)   If kConvolvesTurned: it transposes.
//   launcher.add_weight_gradient(op, input, gradient, weight_gradients)
//   launcher.pointwise_input_gradient(weights, gradient, target)   Optional.
//   launcher.prepare(count, kernel)   A `for_each` that reads only parameters, for the next `convolve`.
//   launcher.scratch(use, bytes) -> Address
//   Launcher::kConvolveAccumulates, Launcher::kHasDepthwiseWeightGradient
#pragma once

#include <algorithm>

#include "training/kernels/batch_norm.h"
#include "training/kernels/depthwise.h"
#include "training/kernels/view.h"
#include "training/scratch.h"

namespace duskdet::training {

inline Address bias_of(const Convolution& op, const BoundNode& node) {
  return op.bias ? node.parameters.value(*op.bias) : Address{};
}

template <class Launcher>
void add_bias_gradient(Launcher& launcher, const Convolution& op, const BackwardWeights& node) {
  if (!op.bias) return;
  const ViewOn<Launcher> gradient = node.gradient;
  const Array<float> bias_gradient{node.parameters.gradient(*op.bias)};
  launcher.template sum<1, kLight>(
      gradient.shape, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) { sums[0] = sums[0] + gradient.pack(coord); },
      DUSKDET_KERNEL(int, int c, const double* sums) { bias_gradient[c] += static_cast<float>(sums[0]); });
}

// The gradient of a convolution's input is a convolution, at stride 1, of the gradient of its output. At
// stride s, each of its outputs holds the s input positions of one step (the phases) as channels.
struct TransposedAxis {
  Axis original, axis;
  bool is_turned = false;  // Its taps are just the original's, in reverse.

  TransposedAxis(Axis own, int inputs, int outputs, bool covers_input) : original(own) {
    if (covers_input)
      original.stride = own.size;  // With one output any stride will do, and this wastes no tap.
    const int stride = original.stride, behind = own.reach() - 1 - own.pad_before;
    const int ahead = own.reach() - 1 - own.pad_after;
    if (stride == 1 && behind >= 0 && ahead >= 0) {
      axis = {own.size, 1, own.dilation, behind, ahead};
      is_turned = true;
      return;
    }
    const int before = std::max(behind, 0) / stride, after = ceil_div(own.pad_before, stride);
    axis = {before + after + 1, 1, 1, before, std::max(ceil_div(inputs, stride) - outputs + after, 0)};
  }

  DUSKDET_PORTABLE int phases() const { return original.stride; }

  // The tap of the original window that this tap of this phase stands for, or -1.
  DUSKDET_PORTABLE int original_tap(int tap, int phase) const {
    const int distance = phase + original.pad_before - axis.source(0, tap) * original.stride;
    const bool exists = distance >= 0 && distance < original.reach() && distance % original.dilation == 0;
    return exists ? distance / original.dilation : -1;
  }
};

// Its filters are in the order [group][phase of y][phase of x][channel of the group].
struct TransposedConvolution {
  TransposedAxis y, x;
  int channels, filters;  // Of one group of the original.

  TransposedConvolution(const Convolution& op, Shape input, Shape output)
      : y(op.window.y, input.h, output.h, op.covers_input),
        x(op.window.x, input.w, output.w, op.covers_input),
        channels(input.c / op.groups),
        filters(op.filters / op.groups) {}

  DUSKDET_PORTABLE int phases() const { return y.phases() * x.phases(); }

  // Where the gradient of a place of the original's input lies in the result.
  template <class T>
  DUSKDET_PORTABLE const T* find(const View<T>& result, const Coord& coord) const {
    const int phase = coord.y % y.phases() * x.phases() + coord.x % x.phases();
    return result.at(result.pixel(coord.n, coord.y / y.phases(), coord.x / x.phases()),
                     (coord.c / channels * phases() + phase) * channels + coord.c % channels);
  }
};

template <class Launcher>
Address transpose_weights(Launcher& launcher, const TransposedConvolution plan, int groups,
                          Address original) {
  const int taps = plan.y.axis.size * plan.x.axis.size;
  const std::int64_t pairs = std::int64_t{groups} * plan.phases() * plan.channels * plan.filters;
  const Array<const float> weights{original};
  const Address memory = launcher.scratch(ScratchUse::kWeights, pairs * taps * sizeof(float));
  const Array<float> transposed{memory};
  launcher.prepare(
      pairs, DUSKDET_KERNEL(std::int64_t pair) {
        const int row = static_cast<int>(pair / plan.filters), phase = row / plan.channels % plan.phases();
        const int filter =
            row / plan.channels / plan.phases() * plan.filters + static_cast<int>(pair % plan.filters);
        const int width = plan.x.original.size;
        const float* source =
            &weights[(filter * plan.channels + row % plan.channels) * plan.y.original.size * width];
        float* target = &transposed[pair * taps];
        for (int i = 0; i < plan.y.axis.size; ++i) {
          const int u = plan.y.original_tap(i, phase / plan.x.phases());
          for (int j = 0; j < plan.x.axis.size; ++j) {
            const int v = plan.x.original_tap(j, phase % plan.x.phases());
            *target++ = u < 0 || v < 0 ? 0 : source[u * width + v];
          }
        }
      });
  return memory;
}

template <class Launcher>
void gather_phases(Launcher& launcher, const TransposedConvolution plan, const ViewOn<Launcher> result,
                   const Backward& node) {
  if (plan.channels % kPack == 0 || plan.phases() == 1) {
    launcher.template fill_packs<kLight>(
        node.target(), node.accumulate,
        DUSKDET_KERNEL(Coord coord) { return load_pack(plan.find(result, coord)); });
  } else {
    launcher.fill_values(
        node.target(), node.accumulate,
        DUSKDET_KERNEL(Coord coord) { return static_cast<float>(*plan.find(result, coord)); });
  }
}

template <class Launcher>
void forward(Launcher& launcher, const Convolution& op, const Forward& node) {
  const Address weights = node.parameters.value(op.weights), bias = bias_of(op, node);
  const std::optional<BoundNode>& norm = node.measures_for;
  if constexpr (Launcher::kSumsAsItConvolves) {
    if (norm && launcher.convolve_and_sum(op, weights, bias, node.inputs[0], node.output,
                                          FinishStatistics(std::get<BatchNorm>(norm->op), *norm)))
      return;
  }
  launcher.convolve(op, weights, bias, node.inputs[0], node.output, false);
  if (norm) measure_batch_statistics(launcher, *norm);
}

template <class Launcher>
void backward_weights(Launcher& launcher, const Convolution& op, const BackwardWeights& node) {
  add_bias_gradient(launcher, op, node);
  if constexpr (!Launcher::kHasDepthwiseWeightGradient) {
    if (is_depthwise(op, node.inputs[0].shape.c)) return add_depthwise_weight_gradient(launcher, op, node);
  }
  launcher.add_weight_gradient(op, node.inputs[0], node.gradient, node.parameters.gradient(op.weights));
}

template <class Launcher>
void backward(Launcher& launcher, const Convolution& op, const Backward& node) {
  const Shape input = node.target().shape;
  const TransposedConvolution plan(op, input, node.gradient.shape);
  if (is_depthwise(op, input.c) && plan.phases() > 1)
    return strided_depthwise_input_gradient(launcher, op, node);
  const Convolution transposed{
      .filters = input.c * plan.phases(), .groups = op.groups, .window = {plan.y.axis, plan.x.axis}};
  const auto convolve_into = [&](Tensor target, bool accumulate) {
    const Address weights = node.parameters.value(op.weights);
    if constexpr (requires { &Launcher::pointwise_input_gradient; }) {
      if (op.groups == 1 && op.window == Window{} && !accumulate)
        return launcher.pointwise_input_gradient(weights, node.gradient, target);
    }
    if constexpr (Launcher::kConvolvesTurned) {
      if (plan.y.is_turned && plan.x.is_turned)
        return launcher.convolve_turned(transposed, weights, node.gradient, target, accumulate);
    }
    launcher.convolve(transposed, transpose_weights(launcher, plan, op.groups, weights), {}, node.gradient,
                      target, accumulate);
  };
  const Shape shape = output_shape(transposed, {&node.gradient.shape, 1});
  if (shape == input && (!node.accumulate || Launcher::kConvolveAccumulates))
    return convolve_into(node.target(), node.accumulate);
  const int stride = round_up(shape.c, kPack);
  const std::size_t bytes = shape.pixels() * stride * sizeof(typename Launcher::Value);
  const Tensor result{launcher.scratch(ScratchUse::kResult, bytes), shape, stride, node.gradient.type};
  convolve_into(result, false);
  gather_phases(launcher, plan, result, node);
}

}  // namespace duskdet::training
