// Ops in which a value depends on the other channels of its pixel. Detectors seldom use them, so they are
// plain.
#pragma once

#include <cmath>

#include "training/kernels/view.h"

namespace duskdet::training {

// Among the channels from `first` in steps of `step`, the first that holds their largest value.
template <class T>
DUSKDET_PORTABLE int largest_channel(const View<T>& in, int pixel, int first, int step) {
  int best = first;
  DUSKDET_ROLLED
  for (int c = first + step; c < in.shape.c; c += step)
    best = in.value(pixel, c) > in.value(pixel, best) ? c : best;
  return best;
}

template <class Launcher>
void forward(Launcher& launcher, const ChannelMax& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0];
  launcher.fill_values(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        return in.value(coord.pixel, largest_channel(in, coord.pixel, coord.c, op.channels));
      });
}

template <class Launcher>
void backward(Launcher& launcher, const ChannelMax& op, const Backward& node) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  launcher.fill_values(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const int output = coord.c % op.channels;
        return largest_channel(in, coord.pixel, output, op.channels) == coord.c
                   ? gradient.value(coord.pixel, output)
                   : 0.f;
      });
}

template <class T>
struct NormalizedPixel {
  const View<T>& in;
  int pixel, shifter;  // The channel whose value is taken off them all, or -1.
  bool rectifies;
  float divisor = kNormalizationFloor;

  DUSKDET_PORTABLE NormalizedPixel(const View<T>& view, int index, NormalizeChannels::Kind kind)
      : in(view),
        pixel(index),
        shifter(kind == NormalizeChannels::Kind::kExpBelowMax ? largest_channel(view, index, 0, 1) : -1),
        rectifies(kind == NormalizeChannels::Kind::kRelu) {
    DUSKDET_ROLLED
    for (int c = 0; c < in.shape.c; ++c) divisor += positive(c);
  }

  DUSKDET_PORTABLE float positive(int c) const {
    const float x = in.value(pixel, c);
    return rectifies ? fmaxf(x, 0) : expf(shifter < 0 ? x : x - in.value(pixel, shifter));
  }
};

template <class Launcher>
void forward(Launcher& launcher, const NormalizeChannels& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0], out = node.output;
  launcher.for_each(
      in.shape.pixels(), DUSKDET_KERNEL(std::int64_t index) {
        const NormalizedPixel pixel(in, static_cast<int>(index), op.kind);
        DUSKDET_ROLLED
        for (int c = 0; c < in.shape.c; ++c)
          put(out.at(pixel.pixel, c), pixel.positive(c) / pixel.divisor, false);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const NormalizeChannels& op, const Backward& node) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient, target = node.target();
  const bool accumulate = node.accumulate;
  launcher.for_each(
      in.shape.pixels(), DUSKDET_KERNEL(std::int64_t index) {
        const NormalizedPixel pixel(in, static_cast<int>(index), op.kind);
        float mean = 0;
        DUSKDET_ROLLED
        for (int c = 0; c < in.shape.c; ++c)
          mean += gradient.value(pixel.pixel, c) * pixel.positive(c) / pixel.divisor;
        DUSKDET_ROLLED
        for (int c = 0; c < in.shape.c; ++c) {
          const float rise = pixel.rectifies ? static_cast<float>(pixel.positive(c) > 0) : pixel.positive(c);
          const float by_shift = c == pixel.shifter ? mean * kNormalizationFloor : 0;
          put(target.at(pixel.pixel, c),
              ((gradient.value(pixel.pixel, c) - mean) * rise - by_shift) / pixel.divisor, accumulate);
        }
      });
}

// One group of one image, for a softmax.
struct SoftmaxRun {
  int n, first, end;

  DUSKDET_PORTABLE SoftmaxRun(std::int64_t index, Shape shape, int groups)
      : n(static_cast<int>(index / groups)) {
    const int length = shape.c * shape.h * shape.w / groups;
    first = static_cast<int>(index % groups) * length;
    end = first + length;
  }

  template <class T>
  DUSKDET_PORTABLE float of(const View<T>& view, int index) const {
    return static_cast<float>(*view.at_planar(n, index));
  }
};

template <class Launcher>
void forward(Launcher& launcher, const Softmax& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0], out = node.output;
  launcher.for_each(
      std::int64_t{in.shape.n} * op.groups, DUSKDET_KERNEL(std::int64_t index) {
        const SoftmaxRun run(index, in.shape, op.groups);
        float largest = -INFINITY, sum = 0;
        DUSKDET_ROLLED
        for (int i = run.first; i < run.end; ++i) largest = fmaxf(largest, run.of(in, i));
        const auto raised = [&](int i) { return expf((run.of(in, i) - largest) / op.temperature); };
        DUSKDET_ROLLED
        for (int i = run.first; i < run.end; ++i) sum += raised(i);
        DUSKDET_ROLLED
        for (int i = run.first; i < run.end; ++i) put(out.at_planar(run.n, i), raised(i) / sum, false);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const Softmax& op, const Backward& node) {
  const ViewOn<Launcher> out = node.output, gradient = node.gradient, target = node.target();
  const bool accumulate = node.accumulate;
  launcher.for_each(
      std::int64_t{out.shape.n} * op.groups, DUSKDET_KERNEL(std::int64_t index) {
        const SoftmaxRun run(index, out.shape, op.groups);
        float mean = 0;
        DUSKDET_ROLLED
        for (int i = run.first; i < run.end; ++i) mean += run.of(out, i) * run.of(gradient, i);
        DUSKDET_ROLLED
        for (int i = run.first; i < run.end; ++i) {
          put(target.at_planar(run.n, i), run.of(out, i) * (run.of(gradient, i) - mean) / op.temperature,
              accumulate);
        }
      });
}

template <class Launcher>
void forward(Launcher& launcher, const ActivateHead& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0];
  launcher.fill_values(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        const int entry = coord.c % op.head.entries();
        return RawSlot<typename Launcher::Value>(op.head, {in.at(coord.pixel, coord.c - entry)})
            .activated(entry);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const ActivateHead& op, const Backward& node) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  launcher.fill_values(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const HeadLayout& head = op.head;
        const int entry = coord.c % head.entries(), first = coord.c - entry;
        const heads::EntryActivation activation = activation_of(head, role_of(head, entry));
        if (activation.function == heads::EntryActivation::kSoftmax) {
          const RawSlot<typename Launcher::Value> slot(head, {in.at(coord.pixel, first)});
          float mean = 0;
          DUSKDET_ROLLED
          for (int k = head.first_class_entry(); k < head.entries(); ++k) {
            mean += slot.activated(k) * gradient.value(coord.pixel, first + k);
          }
          return slot.activated(entry) * (gradient.value(coord) - mean);
        }
        const bool raw = activation.function == heads::EntryActivation::kIdentity;
        const float y = logistic(in.value(coord));
        return gradient.value(coord) * activation.scale * (raw ? 1 : y * (1 - y));
      });
}

}  // namespace duskdet::training
