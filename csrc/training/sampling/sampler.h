// Draws the images of a batch and what is done to them, and moves their boxes to match. A sample depends on
// the seed, the iteration and its place in the whole batch, and on nothing else.
#pragma once

#include <cstdint>
#include <vector>

#include "training/config/config.h"
#include "training/sampling/image_cache.h"
#include "training/session.h"

namespace duskdet {

class Sampler {
 public:
  struct LabelledSample {
    AugmentedSample sample;
    training::Truths truths;
  };

  // `labels` has an entry for each image of the training set.
  Sampler(const Augmentation& rules, int batch, std::uint64_t seed, std::vector<training::Truths> labels)
      : rules_(rules), batch_(batch), seed_(seed), labels_(std::move(labels)) {}

  int images() const { return static_cast<int>(labels_.size()); }

  // One image, two for a mixup, or four for a mosaic.
  std::vector<int> images_of(std::int64_t iteration, int batch_index) const;

  LabelledSample draw(std::int64_t iteration, int batch_index, Size network,
                      const training::ImageCache& cache) const;

 private:
  Augmentation rules_;
  int batch_;
  std::uint64_t seed_;
  std::vector<training::Truths> labels_;
};

}  // namespace duskdet
