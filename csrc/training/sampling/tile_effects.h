// What may be done to a tile's colours and sharpness, however it is placed.
#pragma once

#include <algorithm>

#include "training/config/config.h"
#include "training/kernels/augment.h"

namespace duskdet {

inline void draw_colour_and_noise(const Augmentation& rules, Random& random, Tile& tile) {
  tile.hue_turns = random.between(-rules.hue, rules.hue) * 179 / 180;
  tile.saturation = random.factor(rules.saturation);
  tile.exposure = random.factor(rules.exposure);
  tile.noise = random.coin() ? static_cast<float>(rules.noise) : 0;
}

// `smallest_side` is that of the tile's boxes, in pixels.
inline void draw_blur(int most, Random& random, float smallest_side, Tile& tile) {
  constexpr int kBackgroundRadius = 8;
  const int choice = most == 0 ? 0 : random.below(3);
  const int side = choice == 2 ? std::min(most, static_cast<int>(smallest_side / 8)) : choice;
  tile.blur_spares_boxes = side == 1;
  tile.blur_radius = side == 1 ? kBackgroundRadius : side / 2;
}

}  // namespace duskdet
