// Into the network and out of it: augmented images, and tensors in NCHW order.
#pragma once

#include <cmath>

#include "training/kernels/view.h"

namespace duskdet::training {

template <class Launcher>
void record(Launcher& launcher, const Clear& job) {
  const ViewOn<Launcher> view = job.tensor;
  if (view.is_whole_packs())
    return launcher.fill_packs(view, false, DUSKDET_KERNEL(Coord) { return Pack{}; });
  launcher.fill_values(view, false, DUSKDET_KERNEL(Coord) { return 0.f; });
}

template <class Launcher>
void record(Launcher& launcher, const Import& job) {
  const ViewOn<Launcher> view = job.tensor;
  const Array<const float> planar{job.planar};
  const std::int64_t plane = view.shape.h * view.shape.w;
  launcher.fill_packs(
      view, job.accumulate, DUSKDET_KERNEL(Coord coord) {
        const std::int64_t first = coord.n * plane * view.shape.c + view.planar_index(coord);
        return make_pack([&](int i) { return coord.c + i < view.shape.c ? planar[first + i * plane] : 0.f; });
      });
}

template <class Launcher>
void record(Launcher& launcher, const Export& job) {
  const ViewOn<Launcher> view = job.tensor;
  const Array<float> planar{job.planar};
  const int image = view.shape.c * view.shape.h * view.shape.w;
  launcher.for_each(
      view.shape.values(), DUSKDET_KERNEL(std::int64_t index) {
        planar[index] = static_cast<float>(
            *view.at_planar(static_cast<int>(index / image), static_cast<int>(index % image)));
      });
}

DUSKDET_PORTABLE ImageTruths truths_of(const DeviceBatch& device_batch, int image) {
  const Array<const int> first{device_batch.first_truth};
  const Truth* truths = Array<const Truth>{device_batch.truths}.get();
  return {truths + first[image], truths + first[image + 1]};
}

// From levels to the network's input.
DUSKDET_PORTABLE Pack finish_pixel(const Colour& colour, const AugmentedSample& sample, const Coord& coord,
                                   Shape shape, bool noisy) {
  const float deviation = noisy ? sample.tile_at(coord.y, coord.x).noise : 0;
  const std::uint64_t first = std::uint64_t{kMaxImageChannels} * (coord.y * shape.w + coord.x);
  return make_pack([&](int c) {
    const bool exists = c < kMaxImageChannels && c < shape.c;
    if (!exists) return 0.f;
    const float level = colour.levels[c % kMaxImageChannels];
    return (deviation > 0 ? with_noise(level, deviation, sample.noise_key, first + c) : level) * (1 / 255.f);
  });
}

// Along one axis. The window stays within the pixel's own tile.
template <class T>
DUSKDET_PORTABLE Pack blurred(const View<T>& in, const AugmentedSample& sample, const Coord& coord,
                              bool down) {
  const int radius = sample.tile_at(coord.y, coord.x).blur_radius;
  const int position = down ? coord.y : coord.x, cut = down ? sample.cut_y : sample.cut_x;
  const int first = position < cut ? 0 : cut, end = position < cut ? cut : down ? in.shape.h : in.shape.w;
  Pack sum{};
  float total = 0;
  for (int offset = -radius; offset <= radius; ++offset) {
    if (position + offset < first || position + offset >= end) continue;
    const float weight = blur_weight(offset, radius);
    sum = sum + in.pack(coord.pixel + offset * (down ? in.shape.w : 1), 0) * weight;
    total += weight;
  }
  return sum * (1 / total);
}

DUSKDET_PORTABLE bool lies_in_a_box(const Coord& coord, Shape shape, ImageTruths truths) {
  const float x = (static_cast<float>(coord.x) + 0.5f) / static_cast<float>(shape.w);
  const float y = (static_cast<float>(coord.y) + 0.5f) / static_cast<float>(shape.h);
  for (const Truth& truth : truths) {
    if (fabsf(x - truth.box.x) < truth.box.w / 2 && fabsf(y - truth.box.y) < truth.box.h / 2) return true;
  }
  return false;
}

template <class Launcher>
void record(Launcher& launcher, const Augment& job) {
  const DeviceBatch device_batch = job.device_batch;
  const Array<const AugmentedSample> samples{device_batch.samples};
  const Shape shape = job.input.shape;
  const bool blurs = job.blurs;
  const std::size_t bytes = shape.pixels() * kPack * sizeof(typename Launcher::Value);
  const ViewOn<Launcher> sharp = blurs ? Tensor{job.scratch, shape, kPack, job.input.type} : job.input;
  launcher.fill_packs(
      sharp, false, DUSKDET_KERNEL(Coord coord) {
        const AugmentedSample& sample = samples[coord.n];
        return finish_pixel(sample_colour(sample, shape, coord.y, coord.x), sample, coord, shape, !blurs);
      });
  if (!blurs) return;
  const ViewOn<Launcher> blurred_rows = Tensor{job.scratch + bytes, shape, kPack, job.input.type};
  launcher.fill_packs(
      blurred_rows, false,
      DUSKDET_KERNEL(Coord coord) { return blurred(sharp, samples[coord.n], coord, false); });
  launcher.fill_packs(
      job.input, false, DUSKDET_KERNEL(Coord coord) {
        const AugmentedSample& sample = samples[coord.n];
        const bool spared = sample.tile_at(coord.y, coord.x).blur_spares_boxes &&
                            lies_in_a_box(coord, shape, truths_of(device_batch, coord.n));
        const Pack levels = (spared ? sharp.pack(coord) : blurred(blurred_rows, sample, coord, true)) * 255;
        return finish_pixel({{levels[0], levels[1], levels[2], levels[3]}}, sample, coord, shape, true);
      });
}

}  // namespace duskdet::training
