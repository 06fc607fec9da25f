#include "training/sampling/affine_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "training/sampling/interval.h"
#include "training/sampling/tile_effects.h"

namespace duskdet {
namespace {

// A box that has lost more than this to a tile's edge no longer shows what it is.
constexpr float kMinVisibleShare = 0.15f, kMinVisiblePixels = 2;
// The share of the zoom, stretch and shift that remains after `augment_until`.
constexpr float kLateStrength = 0.5f;

// The window that shows an image at `wanted`, as nearly as whole pixels of the image allow.
struct WindowAxis {
  int image, network;
  bool mirrored;
  int start = 0, length = 1;

  WindowAxis(int image_pixels, int network_pixels, bool is_mirrored, Interval wanted)
      : image(image_pixels), network(network_pixels), mirrored(is_mirrored) {
    const float step = static_cast<float>(image) / wanted.length();
    const float margin = mirrored ? static_cast<float>(network) - wanted.high : wanted.low;
    start = static_cast<int>(std::lround(-margin * step));
    length = std::max(static_cast<int>(std::lround(static_cast<float>(network) * step)), 1);
  }

  // From shares of the image.
  Interval carry(float centre, float size) const {
    const auto edge = [&](float share) {
      const float along =
          (share * static_cast<float>(image) - static_cast<float>(start)) / static_cast<float>(length);
      return (mirrored ? 1 - along : along) * static_cast<float>(network);
    };
    const float first = edge(centre - size / 2), second = edge(centre + size / 2);
    return {std::min(first, second), std::max(first, second)};
  }
};

// Where a tile's image lies along one axis, and the part of the sample that shows it.
struct Placement {
  Interval image, visible;
};

Placement near_centre(float length, float network, float shift) {
  const float centre = network * (0.5f + shift);
  return {{centre - length / 2, centre + length / 2}, {0, network}};
}

// The image touches the cut. If it is longer than its side of the cut, any part of it may show.
Placement beside_cut(float length, float cut, float network, bool is_after, float slide) {
  const Interval visible = is_after ? Interval{cut, network} : Interval{0, cut};
  const float hidden = slide * std::max(length - visible.length(), 0.f);
  const float low = is_after ? cut - hidden : cut + hidden - length;
  return {{low, low + length}, visible};
}

// Returns the shortest side of those added, in pixels.
float add_visible_boxes(const training::Truths& labels, const WindowAxis& x, const WindowAxis& y,
                        Interval columns, Interval rows, training::Truths& truths) {
  const auto width = static_cast<float>(x.network), height = static_cast<float>(y.network);
  float smallest_side = width;
  for (const Truth& label : labels) {
    const Interval whole_x = x.carry(label.box.x, label.box.w), whole_y = y.carry(label.box.y, label.box.h);
    const Interval across = whole_x.within(columns), down = whole_y.within(rows);
    if (std::min(across.length(), down.length()) < kMinVisiblePixels ||
        across.length() * down.length() < kMinVisibleShare * whole_x.length() * whole_y.length()) {
      continue;
    }
    smallest_side = std::min({smallest_side, across.length(), down.length()});
    truths.push_back(
        {{std::midpoint(across.low, across.high) / width, std::midpoint(down.low, down.high) / height,
          across.length() / width, down.length() / height},
         label.class_id});
  }
  return smallest_side;
}

}  // namespace

// A step that shares no factor with the count visits every image, and needs no table.
int image_in_epoch_order(std::uint64_t seed, std::int64_t position, int images) {
  Random random(seed, RandomStream::kEpochOrder, position / images);
  const int first = random.below(images);
  int step = random.below(images);
  while (std::gcd(step, images) != 1) ++step;
  return static_cast<int>((first + position % images * step) % images);
}

void draw_affine_tile(const Augmentation& rules, std::int64_t iteration, Random& random,
                      const training::Truths& labels, Size network, int index,
                      Sampler::LabelledSample& drawn) {
  const AffineRules& affine = *rules.affine;
  const AugmentedSample& sample = drawn.sample;
  Tile& tile = drawn.sample.tiles[index];
  const Size image = tile.image.size;
  const auto width = static_cast<float>(network.width), height = static_cast<float>(network.height);
  const float strength = iteration < affine.until ? 1 : kLateStrength;
  const float zoom = 1 + strength * random.between(-affine.zoom, affine.zoom);
  const float stretch = std::pow(random.factor(affine.stretch), strength / 2);
  // How much wider the input is than the image, if the image is to keep its shape.
  const float widening =
      rules.letterbox ? width * static_cast<float>(image.height) / (height * static_cast<float>(image.width))
                      : 1;
  const auto place = [&](float length, float extent, int cut, bool is_after) {
    return sample.cut_x < network.width
               ? beside_cut(length, static_cast<float>(cut), extent, is_after, random.between(0, 1))
               : near_centre(length, extent, strength * random.between(-affine.translate, affine.translate));
  };
  const Placement across =
      place(width / std::max(widening, 1.f) * zoom * stretch, width, sample.cut_x, index % 2);
  const Placement down =
      place(height * std::min(widening, 1.f) * zoom / stretch, height, sample.cut_y, index / 2);
  const WindowAxis x(image.width, network.width, rules.flip && random.coin(), across.image);
  const WindowAxis y(image.height, network.height, false, down.image);
  tile = {.image = tile.image,
          .left = x.start,
          .top = y.start,
          .window = {x.length, y.length},
          .mirrored = x.mirrored};
  draw_colour_and_noise(rules, random, tile);
  draw_blur(rules.blur, random, add_visible_boxes(labels, x, y, across.visible, down.visible, drawn.truths),
            tile);
}

}  // namespace duskdet
