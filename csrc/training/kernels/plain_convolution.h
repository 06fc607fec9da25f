// The plain convolution kernels, which judge the tuned ones.
#pragma once

#include "training/kernels/convolution.h"

namespace duskdet::training {

template <class Launcher>
void record_plain(Launcher& launcher, const Convolution& op, const Forward& at) {
  const ViewOn<Launcher> in = at.inputs[0];
  const Array<const float> weights{at.parameters.value(op.weights)}, bias{bias_of(op, at)};
  const Window window = op.window;
  const int channels = in.shape.c / op.groups, filters = op.filters / op.groups, taps = window.taps();
  launcher.fill_values(
      at.output, false, DUSKDET_KERNEL(Place place) {
        double sum = bias.address.bits ? bias[place.c] : 0;
        for (int tap = 0; tap < taps; ++tap) {
          const int y = window.y.source(place.y, tap / window.x.size),
                    x = window.x.source(place.x, tap % window.x.size);
          for (int c = 0; c < channels && in.contains(y, x); ++c) {
            sum += in.value(in.pixel(place.n, y, x), place.c / filters * channels + c) *
                   weights[(place.c * channels + c) * taps + tap];
          }
        }
        return static_cast<float>(sum);
      });
}

template <class Launcher>
void record_plain(Launcher& launcher, const Convolution& op, const Backward& at) {
  const ViewOn<Launcher> delta = at.delta;
  const Array<const float> weights{at.parameters.value(op.weights)};
  const Window window = op.window;
  const int channels = at.target().shape.c / op.groups, filters = op.filters / op.groups,
            taps = window.taps();
  launcher.fill_values(
      at.target(), at.accumulate, DUSKDET_KERNEL(Place place) {
        const int first = place.c / channels * filters;
        double sum = 0;
        for (int tap = 0; tap < taps; ++tap) {
          const int y = reader_of(window.y, place.y, tap / window.x.size);
          const int x = reader_of(window.x, place.x, tap % window.x.size);
          for (int f = first; f < first + filters && delta.contains(y, x); ++f) {
            sum += delta.value(delta.pixel(place.n, y, x), f) *
                   weights[(f * channels + place.c % channels) * taps + tap];
          }
        }
        return static_cast<float>(sum);
      });
}

template <class Launcher>
void record_plain(Launcher& launcher, const Convolution& op, const Learn& at) {
  learn_bias(launcher, op, at);
  const ViewOn<Launcher> in = at.inputs[0], delta = at.delta;
  const Array<float> weight_deltas{at.parameters.delta(op.weights)};
  const Window window = op.window;
  const int channels = in.shape.c / op.groups, filters = op.filters / op.groups, taps = window.taps();
  launcher.for_each(
      std::int64_t{op.filters} * channels * taps, DUSKDET_KERNEL(std::int64_t index) {
        const int tap = static_cast<int>(index % taps), f = static_cast<int>(index / taps / channels);
        const int c = f / filters * channels + static_cast<int>(index / taps % channels);
        double sum = 0;
        for (int row = 0; row < delta.shape.n * delta.shape.h; ++row) {
          const int n = row / delta.shape.h, y = window.y.source(row % delta.shape.h, tap / window.x.size);
          for (int column = 0; column < delta.shape.w; ++column) {
            const int x = window.x.source(column, tap % window.x.size);
            if (in.contains(y, x))
              sum += in.value(in.pixel(n, y, x), c) * delta.value(row * delta.shape.w + column, f);
          }
        }
        weight_deltas[index] += static_cast<float>(sum);
      });
}

// Says whether the job is a convolution's, and so has been recorded.
template <class Launcher>
bool record_if_convolution(Launcher& launcher, const Job& job) {
  const auto visit = [&]<class Specific>(const Specific& specific) {
    if constexpr (std::is_base_of_v<Site, Specific>) {
      if (const auto* op = std::get_if<Convolution>(&specific.op))
        return record_plain(launcher, *op, specific), true;
    }
    return false;
  };
  return std::visit(visit, job);
}

}  // namespace duskdet::training
