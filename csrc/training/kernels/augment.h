// The pixels of an augmented training image. The host draws what is to be done; the device does it.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/shape.h"
#include "training/random.h"

namespace duskdet {

inline constexpr int kMaxImageChannels = 4;

// Levels run from 0 to 255.
struct Colour {
  float levels[kMaxImageChannels] = {};
};

// Packed 8-bit pixels in the memory of the device that trains.
struct DeviceImage {
  std::uintptr_t address = 0;
  Size size;
  Colour mean;
};

// The forms for a float of what pack.h has for a Pack, so that one formula serves both.
DUSKDET_PORTABLE float where_greater(float a, float b, float then, float otherwise) {
  return a > b ? then : otherwise;
}
DUSKDET_PORTABLE float where_equal(float a, float b, float then, float otherwise) {
  return a == b ? then : otherwise;
}
DUSKDET_PORTABLE float truncated(float value) { return static_cast<float>(static_cast<int>(value)); }

template <class Value>
DUSKDET_PORTABLE Value clamped(const Value& value, float low, float high) {
  return where_greater(low, value, low, where_greater(value, high, high, value));
}

// Where pixel `target` of the resized window lies in the image, as OpenCV's bilinear resize has it.
struct WindowTaps {
  int first;
  float fraction;

  DUSKDET_PORTABLE WindowTaps(int target, int targets, int start, int length) {
    const float step = static_cast<float>(length) / static_cast<float>(targets);
    const float position =
        clamped((static_cast<float>(target) + 0.5f) * step - 0.5f, 0, static_cast<float>(length - 1));
    const int whole = static_cast<int>(position);
    first = start + whole;
    fraction = position - static_cast<float>(whole);
  }
};

// A window of one image, resized to the network's size.
struct Tile {
  DeviceImage image;
  int left = 0, top = 0;  // Of the window, which may reach beyond the image.
  Size window;
  bool mirrored = false;
  float hue_turns = 0, saturation = 1, exposure = 1;
  int shift_x = 0, shift_y = 0;  // From a pixel of the sample to that of the tile.
  int blur_radius = 0;
  bool blur_spares_boxes = false;
  float noise = 0;

  // For a column or a row of a sample of this width or height.
  DUSKDET_PORTABLE WindowTaps taps_across(int x, int width) const {
    return {mirrored ? width - 1 - (x + shift_x) : x + shift_x, width, left, window.width};
  }
  DUSKDET_PORTABLE WindowTaps taps_down(int y, int height) const {
    return {y + shift_y, height, top, window.height};
  }
};

// One image of a batch: a tile, the mean of two, or a mosaic of four.
struct AugmentedSample {
  Tile tiles[4];
  bool is_mixup = false;
  int cut_x = 0, cut_y = 0;  // Where a mosaic's quadrants meet. Otherwise the far corner.
  std::uint64_t noise_key = 0;

  DUSKDET_PORTABLE const Tile& tile_at(int y, int x) const { return tiles[2 * (y >= cut_y) + (x >= cut_x)]; }
};

// Turns the hue, and scales saturation and value, each as far as it can go.
template <class Value>
DUSKDET_PORTABLE void recolour(Value* levels, const Tile& tile) {
  const Value r = levels[0], g = levels[1], b = levels[2];
  const Value larger = where_greater(r, g, r, g), smaller = where_greater(r, g, g, r);
  const Value value = where_greater(larger, b, larger, b),
              chroma = value - where_greater(b, smaller, smaller, b);
  const Value rise =
      where_equal(value, r, g - b, where_equal(value, g, b - r + 2 * chroma, r - g + 4 * chroma));
  const Value sixths =
      where_greater(chroma, 0, rise / chroma, 0) + 6 * tile.hue_turns + 12;  // Kept positive.
  const Value new_value = clamped(value * tile.exposure, 0, 255);
  const Value new_chroma =
      where_greater(chroma, 0, new_value * clamped(chroma / value * tile.saturation, 0, 1), 0);
  for (int c = 0; c < 3; ++c) {
    const Value turned = sixths + static_cast<float>(5 - 2 * c);
    const Value phase = turned - 6 * truncated(turned * (1 / 6.f));
    levels[c] = new_value - new_chroma * clamped(where_greater(2, phase, phase, 4 - phase), 0, 1);
  }
}

DUSKDET_PORTABLE Colour tile_colour(const Tile& tile, Shape network, int y, int x) {
  const WindowTaps across = tile.taps_across(x, network.w), down = tile.taps_down(y, network.h);
  const Size size = tile.image.size;
  Colour colour;
  for (int corner = 0; corner < 4; ++corner) {
    const int u = down.first + corner / 2, v = across.first + corner % 2;
    const float weight = (corner / 2 ? down.fraction : 1 - down.fraction) *
                         (corner % 2 ? across.fraction : 1 - across.fraction);
    const bool inside = u >= 0 && u < size.height && v >= 0 && v < size.width;
    const auto* pixel = reinterpret_cast<const std::uint8_t*>(tile.image.address) +
                        (inside ? (std::int64_t{u} * size.width + v) * network.c : 0);
    for (int c = 0; c < kMaxImageChannels; ++c) {
      if (c < network.c) colour.levels[c] += weight * (inside ? pixel[c] : tile.image.mean.levels[c]);
    }
  }
  if (network.c >= 3) {
    recolour(colour.levels, tile);
  } else {
    colour.levels[0] = clamped(colour.levels[0] * tile.exposure, 0, 255);
  }
  return colour;
}

// Before blur and noise.
DUSKDET_PORTABLE Colour sample_colour(const AugmentedSample& sample, Shape network, int y, int x) {
  Colour colour = tile_colour(sample.tile_at(y, x), network, y, x);
  if (!sample.is_mixup) return colour;
  const Colour other = tile_colour(sample.tiles[1], network, y, x);
  for (int c = 0; c < kMaxImageChannels; ++c) colour.levels[c] = (colour.levels[c] + other.levels[c]) / 2;
  return colour;
}

// Not normalised. The deviation is the one that OpenCV derives from a window's size.
DUSKDET_PORTABLE float blur_weight(int distance, int radius) {
  const float spread = static_cast<float>(distance) / (0.3f * static_cast<float>(radius) + 0.5f);
  return expf(-0.5f * spread * spread);
}

DUSKDET_PORTABLE_CALL inline float with_noise(float level, float deviation, std::uint64_t key,
                                              std::uint64_t index) {
  return clamped(level + deviation * standard_normal(random_bits(key, index)), 0, 255);
}

}  // namespace duskdet
