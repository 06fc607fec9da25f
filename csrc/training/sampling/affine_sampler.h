// The samples of `augment=affine`: images that are scaled and moved, alone or as a mosaic of four.
#pragma once

#include <cstdint>

#include "training/config/config.h"
#include "training/sampling/sampler.h"

namespace duskdet {

// Which image is number `position` of a run. Each epoch takes every image once, in an order of its own.
int image_in_epoch_order(std::uint64_t seed, std::int64_t position, int images);

// Fills in tile number `index`, whose image is set, and adds the boxes that it shows to the sample's.
void draw_affine_tile(const Augmentation& rules, std::int64_t iteration, Random& random,
                      const training::Truths& labels, Size network, int index,
                      Sampler::LabelledSample& drawn);

}  // namespace duskdet
