#include "training/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "training/sampling/affine_sampler.h"
#include "training/sampling/interval.h"
#include "training/sampling/tile_effects.h"

namespace duskdet {
namespace {

using training::Truths;

// What is cropped from the two ends of an axis. A negative margin pads.
struct Margins {
  int before = 0, after = 0;

  void move_to_one_end(bool to_after) {
    *this = to_after ? Margins{0, before + after} : Margins{before + after, 0};
  }
};

// One axis of a tile, from the image to the sample.
struct TileAxis {
  int image = 0, network = 0;
  Margins margins;
  bool mirrored = false;
  int shift = 0;

  int window() const { return std::max(image - margins.before - margins.after, 1); }

  // A tile before a mosaic's cut shows its own far end, and one after it its near end, less any padding
  // there.
  void meet_cut(int cut, bool is_after) {
    const int margin = is_after == mirrored ? margins.after : margins.before;
    const auto padding = static_cast<int>(std::max<std::int64_t>(0, -std::int64_t{margin} * network / image));
    shift = is_after ? std::min(cut, padding) - cut : network - cut - std::min(network - cut, padding);
  }

  Interval carry(float centre, float size) const {
    const auto whole = static_cast<float>(network);
    const auto edge = [&](float share) {
      const float along = (share * static_cast<float>(image) - static_cast<float>(margins.before)) /
                          static_cast<float>(window());
      return std::clamp(mirrored ? 1 - along : along, 0.f, 1.f) * whole - static_cast<float>(shift);
    };
    const float first = edge(centre - size / 2), second = edge(centre + size / 2);
    return {std::min(first, second), std::max(first, second)};
  }
};

void draw_margins(const Augmentation& rules, Random& random, TileAxis& x, TileAxis& y) {
  const float range = std::max(rules.resize, 1 / rules.resize);
  const float least = (1 - range) / 2, most = rules.resize < 1 ? 0 : (1 - 1 / range) / 2;
  const float zoom_before = random.between(least, most), zoom_after = random.between(least, most);
  for (TileAxis* axis : {&x, &y}) {
    const auto length = static_cast<float>(axis->image);
    const float reach = std::trunc(length * rules.jitter);
    const auto margin = [&](float zoom) {
      return static_cast<int>(std::trunc(random.between(-reach, reach)) + length * zoom);
    };
    axis->margins = {margin(zoom_before), margin(zoom_after)};
  }
  if (!rules.letterbox) return;
  for (auto [axis, other] : {std::pair(&x, &y), std::pair(&y, &x)}) {
    const double proportional = 1.0 * other->image * axis->network / other->network;
    const int padding = static_cast<int>(std::max(proportional - axis->image, 0.0) / 2);
    axis->margins = {axis->margins.before - padding, axis->margins.after - padding};
  }
}

// Fills in tile number `index`, whose image is set, and adds the boxes that it shows to the sample's.
void draw_tile(const Augmentation& rules, Random& random, const Truths& labels, Size network, int index,
               Sampler::LabelledSample& drawn) {
  AugmentedSample& sample = drawn.sample;
  Tile& tile = sample.tiles[index];
  TileAxis x{tile.image.size.width, network.width}, y{tile.image.size.height, network.height};
  draw_margins(rules, random, x, y);
  x.mirrored = rules.flip && random.coin();
  Interval columns{0, static_cast<float>(network.width)}, rows{0, static_cast<float>(network.height)};
  if (sample.cut_x < network.width) {
    const bool right = index % 2, lower = index / 2;
    if (random.coin()) {
      x.margins.move_to_one_end(right == x.mirrored);
      y.margins.move_to_one_end(!lower);
    }
    x.meet_cut(sample.cut_x, right);
    y.meet_cut(sample.cut_y, lower);
    if (rules.clip_to_quadrant) {
      (right ? columns.low : columns.high) = static_cast<float>(sample.cut_x);
      (lower ? rows.low : rows.high) = static_cast<float>(sample.cut_y);
    }
  }
  tile = {.image = tile.image,
          .left = x.margins.before,
          .top = y.margins.before,
          .window = {x.window(), y.window()},
          .mirrored = x.mirrored,
          .shift_x = x.shift,
          .shift_y = y.shift};
  draw_colour_and_noise(rules, random, tile);

  const auto width = static_cast<float>(network.width), height = static_cast<float>(network.height);
  float smallest_side = width;
  for (const Truth& label : labels) {
    const Interval across = x.carry(label.box.x, label.box.w).within(columns),
                   down = y.carry(label.box.y, label.box.h).within(rows);
    if (across.length() < 1 || down.length() < 1) continue;
    smallest_side = std::min({smallest_side, across.length(), down.length()});
    drawn.truths.push_back({{(across.low + across.high) / 2 / width, (down.low + down.high) / 2 / height,
                             across.length() / width, down.length() / height},
                            label.class_id});
  }
  draw_blur(rules.blur, random, smallest_side, tile);
}

}  // namespace

std::vector<int> Sampler::images_of(std::int64_t iteration, int batch_index) const {
  using enum Augmentation::Mix;
  Random random(seed_, RandomStream::kImages, iteration, batch_index);
  const std::optional<AffineRules>& affine = rules_.affine;
  const bool mixes =
      rules_.mix != kNone &&
      (affine ? iteration < affine->until && random.between(0, 1) < affine->mosaic_share : !random.coin());
  std::vector<int> indices(!mixes ? 1 : rules_.mix == kMixup ? 2 : 4);
  for (int& index : indices) index = random.below(images());
  if (affine) indices[0] = image_in_epoch_order(seed_, iteration * batch_ + batch_index, images());
  return indices;
}

Sampler::LabelledSample Sampler::draw(std::int64_t iteration, int batch_index, Size network,
                                      const training::ImageCache& cache) const {
  const std::vector<int> indices = images_of(iteration, batch_index);
  Random random(seed_, RandomStream::kAugmentation, iteration, batch_index);
  const auto cut = [&](int length) {
    const int margin = length / 5;
    return indices.size() < 4 ? length : margin + random.below(length - 2 * margin);
  };
  LabelledSample drawn{{.is_mixup = indices.size() == 2,
                        .cut_x = cut(network.width),
                        .cut_y = cut(network.height),
                        .noise_key = random.bits()}};
  for (int i = 0; i < std::ssize(indices); ++i) {
    drawn.sample.tiles[i].image = cache.find(indices[i]);
    if (rules_.affine) {
      draw_affine_tile(rules_, iteration, random, labels_[indices[i]], network, i, drawn);
    } else {
      draw_tile(rules_, random, labels_[indices[i]], network, i, drawn);
    }
  }
  // Where truths compete for a slot the last one wins, so their order must not be that of the label file.
  Truths& truths = drawn.truths;
  for (int i = static_cast<int>(truths.size()); i > 1; --i) std::swap(truths[i - 1], truths[random.below(i)]);
  truths.resize(std::min<std::size_t>(truths.size(), rules_.max_boxes));
  return drawn;
}

}  // namespace duskdet
