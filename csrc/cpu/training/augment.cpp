// `sample_colour` for eight neighbouring pixels at a time. The portable kernel, which judges this one, takes
// several times as long on a CPU.
#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "cpu/training/launcher.h"
#include "training/kernels/input.h"

namespace duskdet::cpu {
namespace {

constexpr int kChannels = 3, kBandRows = 32;

using Words = Lanes<int>::Vector;

// The two pixels of the image between which a pixel of the sample lies, along one axis.
struct Taps {
  int places[2];     // Held within the image.
  float weights[2];  // 0 outside it.

  Taps(WindowTaps taps, int extent) {
    for (int i = 0; i < 2; ++i) {
      places[i] = std::clamp(taps.first + i, 0, extent - 1);
      weights[i] = places[i] != taps.first + i ? 0 : i ? taps.fraction : 1 - taps.fraction;
    }
  }
};

// The same for eight columns. A pixel is read as a word of four bytes, which must lie within its row.
struct ColumnTaps {
  int offsets[2][kPack], shifts[2][kPack];
  float weights[2][kPack];
};

std::vector<ColumnTaps> column_taps(const Tile& tile, int width, int begin, int end) {
  const int last_word = tile.image.size.width * kChannels - 4;
  std::vector<ColumnTaps> all(ceil_div(end - begin, kPack));
  for (int x = begin; x < end; ++x) {
    const Taps taps(tile.taps_across(x, width), tile.image.size.width);
    ColumnTaps& own = all[(x - begin) / kPack];
    for (int i = 0, lane = (x - begin) % kPack; i < 2; ++i) {
      own.offsets[i][lane] = std::min(taps.places[i] * kChannels, last_word);
      own.shifts[i][lane] = 8 * (taps.places[i] * kChannels - own.offsets[i][lane]);
      own.weights[i][lane] = taps.weights[i];
    }
  }
  return all;
}

// Adds the pixels of one corner of the windows, as differences from the mean that fills the outside.
void add_corner(const std::uint8_t* row, float row_weight, const ColumnTaps& columns, int side,
                const Colour& mean, Pack (&levels)[kChannels]) {
  const auto word = [&](int lane) {
    int value;
    std::memcpy(&value, row + columns.offsets[side][lane], sizeof value);
    return value;
  };
  Words shifts;
  Pack::Vector weights;
  std::memcpy(&shifts, columns.shifts[side], sizeof shifts);
  std::memcpy(&weights, columns.weights[side], sizeof weights);
  const Words words = Words{word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)} >> shifts;
  DUSKDET_UNROLLED
  for (int c = 0; c < kChannels; ++c) {
    const Pack level(__builtin_convertvector(words >> 8 * c & 255, Pack::Vector));
    levels[c] = levels[c] + Pack(weights * row_weight) * (level - mean.levels[c]);
  }
}

void draw_row(const Tile& tile, Taps down, const std::vector<ColumnTaps>& columns, int pixels,
              Rows<float> target) {
  const auto* const image = reinterpret_cast<const std::uint8_t*>(tile.image.address);
  const std::ptrdiff_t row_bytes = tile.image.size.width * kChannels;
  const Colour mean = tile.image.mean;
  for (int x = 0; x < pixels; x += kPack) {
    Pack levels[kChannels] = {mean.levels[0], mean.levels[1], mean.levels[2]};
    DUSKDET_UNROLLED
    for (int corner = 0; corner < 4; ++corner) {
      add_corner(image + down.places[corner / 2] * row_bytes, down.weights[corner / 2], columns[x / kPack],
                 corner % 2, mean, levels);
    }
    // Rounding may leave a black pixel just below 0.
    for (Pack& level : levels) level = maximum(level, 0);
    recolour(levels, tile);
    alignas(Pack) float planes[kChannels][kPack];
    for (int c = 0; c < kChannels; ++c) store_pack(planes[c], levels[c] * (1 / 255.f));
    for (int i = 0; i < std::min(kPack, pixels - x); ++i) {
      store_pack(target.data + (x + i) * target.stride,
                 Pack(Pack::Vector{planes[0][i], planes[1][i], planes[2][i]}));
    }
  }
}

// The pixels of one tile, from `corner` up to `bottom` and `right`.
void draw_part(const AugmentedSample& sample, training::View<float> input, training::Coord corner, int bottom,
               int right) {
  const Tile tile = sample.tile_at(corner.y, corner.x);
  const Shape shape = input.shape;
  if (sample.is_mixup || tile.noise > 0 || tile.image.size.width < 2) {
    for (training::Coord at = corner; at.y < bottom; ++at.y) {
      for (at.x = corner.x; at.x < right; ++at.x) {
        store_pack(input.at(input.pixel(at.n, at.y, at.x), 0),
                   training::finish_pixel(sample_colour(sample, shape, at.y, at.x), sample, at, shape, true));
      }
    }
    return;
  }
  const std::vector<ColumnTaps> columns = column_taps(tile, shape.w, corner.x, right);
  for (int y = corner.y; y < bottom; ++y) {
    draw_row(tile, {tile.taps_down(y, shape.h), tile.image.size.height}, columns, right - corner.x,
             {input.at(input.pixel(corner.n, y, corner.x), 0), input.stride});
  }
}

}  // namespace

bool Launcher::can_augment(const training::Augment& job) {
  return !job.blurs && job.input.shape.c == kChannels && std::endian::native == std::endian::little;
}

void Launcher::augment(const training::Augment& job) {
  const training::Array<const AugmentedSample> samples{job.device_batch.samples};
  const training::View<float> input = job.input;
  const int bands = ceil_div(input.shape.h, kBandRows);
  add(std::int64_t{input.shape.n} * bands, [=](std::int64_t task) {
    const int image = static_cast<int>(task / bands), top = static_cast<int>(task % bands) * kBandRows;
    const AugmentedSample& sample = samples[image];
    const int bottom = std::min(top + kBandRows, input.shape.h);
    const int rows[] = {top, std::clamp(sample.cut_y, top, bottom), bottom};
    const int columns[] = {0, sample.cut_x, input.shape.w};
    for (int part = 0; part < 4; ++part) {
      const int i = part / 2, j = part % 2;
      if (rows[i] == rows[i + 1] || columns[j] == columns[j + 1]) continue;
      draw_part(sample, input, {.n = image, .y = rows[i], .x = columns[j]}, rows[i + 1], columns[j + 1]);
    }
  });
}

}  // namespace duskdet::cpu
