// How a network is to be trained, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "passes/layer_rules.h"
#include "training/loss/config.h"

namespace duskdet {

struct LearningRateSchedule {
  enum class Policy { kConstant, kStep, kSteps, kExp, kPoly, kSigmoid, kRandom, kSgdr };

  Policy policy = Policy::kConstant;
  float rate = 0.001f;
  int burn_in = 0, max_batches = 0;
  float power = 4, gamma = 1, scale = 1;
  int step = 1;
  std::vector<int> steps;
  std::vector<float> scales;
  float min_rate = 1e-5f;
  int cycle = 1, cycle_growth = 2;
};

struct Optimizer {
  // Darknet's Adam is for convolutional layers alone, and adds the decay to the gradient.
  enum class Method { kSgd, kAdam, kAdamW };

  Method method = Method::kSgd;
  float momentum = 0.9f, decay = 0.0001f;
  float beta1 = 0.9f, beta2 = 0.999f, epsilon = 1e-6f;
  float ema_decay = 0;  // 0: there is no moving average of the weights.
  float ema_ramp =
      0;  // Above 0, the average runs from the start, over about the last 1 / ema_ramp of the run.
  float max_gradient_norm = 0;  // 0: gradients are not clipped.

  bool keeps_squares() const { return method != Method::kSgd; }
};

// The keys of `augment=affine`, which take the place of `jitter` and `resize`.
struct AffineRules {
  float zoom = 0.5f;       // An image's size changes by up to this share.
  float stretch = 1;       // Its aspect changes by up to this factor.
  float translate = 0.1f;  // It moves by up to this share of the input.
  float mosaic_share = 1;
  std::int64_t until = 0;  // From this iteration on there is no mosaic, and the changes are milder.
};

struct Augmentation {
  enum class Mix { kNone, kMixup, kMosaic };

  float jitter = 0.2f, resize = 1;
  bool letterbox = false, flip = true;
  float hue = 0, saturation = 1, exposure = 1;
  int blur = 0, noise = 0;
  Mix mix = Mix::kNone;
  bool clip_to_quadrant = false;
  int max_boxes = 200;
  float size_range = 1;  // The input size varies by up to this factor, either way.
  int size_step = 32;
  std::optional<AffineRules> affine;
};

struct HeadRules {
  LossRules loss;
  std::vector<ClassRule> classes;
};

struct TrainingConfig {
  int batch = 1, subdivisions = 1;
  LearningRateSchedule schedule;
  Optimizer optimizer;
  Augmentation augmentation;
  std::vector<LayerRules> layers;
  std::vector<HeadRules> heads;
  std::optional<AlignedRules> aligned;
  std::vector<std::string> warnings;
};

}  // namespace duskdet
