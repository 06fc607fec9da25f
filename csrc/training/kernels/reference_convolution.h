// The reference convolution kernels, which judge the tuned ones.
#pragma once

#include "training/kernels/convolution.h"

namespace duskdet::training {

template <class Launcher>
void record_reference(Launcher& launcher, const Convolution& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0];
  const Array<const float> weights{node.parameters.value(op.weights)}, bias{bias_of(op, node)};
  const Window window = op.window;
  const int channels = in.shape.c / op.groups, filters = op.filters / op.groups, taps = window.taps();
  launcher.fill_values(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        double sum = bias ? bias[coord.c] : 0;
        for (int tap = 0; tap < taps; ++tap) {
          const int y = window.y.source(coord.y, tap / window.x.size),
                    x = window.x.source(coord.x, tap % window.x.size);
          for (int c = 0; c < channels && in.contains(y, x); ++c) {
            sum += in.value(in.pixel(coord.n, y, x), coord.c / filters * channels + c) *
                   weights[(coord.c * channels + c) * taps + tap];
          }
        }
        return static_cast<float>(sum);
      });
  if (node.measures_for) measure_batch_statistics(launcher, *node.measures_for);
}

template <class Launcher>
void record_reference(Launcher& launcher, const Convolution& op, const Backward& node) {
  const ViewOn<Launcher> gradient = node.gradient;
  const Array<const float> weights{node.parameters.value(op.weights)};
  const Window window = op.window;
  const int channels = node.target().shape.c / op.groups, filters = op.filters / op.groups,
            taps = window.taps();
  launcher.fill_values(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const int first = coord.c / channels * filters;
        double sum = 0;
        for (int tap = 0; tap < taps; ++tap) {
          const int y = reader_of(window.y, coord.y, tap / window.x.size);
          const int x = reader_of(window.x, coord.x, tap % window.x.size);
          for (int f = first; f < first + filters && gradient.contains(y, x); ++f) {
            sum += gradient.value(gradient.pixel(coord.n, y, x), f) *
                   weights[(f * channels + coord.c % channels) * taps + tap];
          }
        }
        return static_cast<float>(sum);
      });
}

template <class Launcher>
void record_reference(Launcher& launcher, const Convolution& op, const BackwardWeights& node) {
  add_bias_gradient(launcher, op, node);
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  const Array<float> weight_gradients{node.parameters.gradient(op.weights)};
  const Window window = op.window;
  const int channels = in.shape.c / op.groups, filters = op.filters / op.groups, taps = window.taps();
  launcher.for_each(
      std::int64_t{op.filters} * channels * taps, DUSKDET_KERNEL(std::int64_t index) {
        const int tap = static_cast<int>(index % taps), f = static_cast<int>(index / taps / channels);
        const int c = f / filters * channels + static_cast<int>(index / taps % channels);
        double sum = 0;
        for (int row = 0; row < gradient.shape.n * gradient.shape.h; ++row) {
          const int n = row / gradient.shape.h,
                    y = window.y.source(row % gradient.shape.h, tap / window.x.size);
          for (int column = 0; column < gradient.shape.w; ++column) {
            const int x = window.x.source(column, tap % window.x.size);
            if (in.contains(y, x))
              sum += in.value(in.pixel(n, y, x), c) * gradient.value(row * gradient.shape.w + column, f);
          }
        }
        weight_gradients[index] += static_cast<float>(sum);
      });
}

// Says whether the job is a convolution's, and so has been recorded.
template <class Launcher>
bool record_if_convolution(Launcher& launcher, const Job& job) {
  const auto visit = [&]<class Specific>(const Specific& specific) {
    if constexpr (std::is_base_of_v<BoundNode, Specific>) {
      if (const auto* op = std::get_if<Convolution>(&specific.op))
        return record_reference(launcher, *op, specific), true;
    }
    return false;
  };
  return std::visit(visit, job);
}

}  // namespace duskdet::training
