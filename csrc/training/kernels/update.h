// The update of a pack of parameters. Gradients are summed over the batch's images.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "training/kernels/pack.h"
#include "training/update_rules.h"

namespace duskdet {

// False for NaN.
DUSKDET_PORTABLE bool is_within(const Pack& value, float bound) {
  const Pack within = where_greater(value, bound, 0, where_greater(value, -bound, 1, 0));
  float count = 0;
  for (int lane = 0; lane < kPack; ++lane) count += within[lane];
  return count == kPack;
}

DUSKDET_PORTABLE Pack clipped(const Pack& value, float bound) {
  return minimum(maximum(value, -bound), bound);
}

DUSKDET_PORTABLE Pack finite_or_zero(const Pack& gradient) {
  return where_equal(gradient * 0, 0, gradient, 0);
}

DUSKDET_PORTABLE Pack decayed_gradient(const Pack& value, const Pack& gradient, const UpdateRule& rule,
                                       const UpdateSettings& settings) {
  return finite_or_zero(gradient) - (rule.decays ? settings.decay * settings.images : 0) * value;
}

DUSKDET_PORTABLE Pack momentum_step(const Pack& gradient, float* velocity, const UpdateRule& rule,
                                    const UpdateSettings& settings) {
  const Pack moved = clipped(load_pack(velocity) + gradient, rule.max_velocity);
  store_pack(velocity, settings.momentum * moved);
  return settings.rate * rule.rate / settings.images * moved;
}

DUSKDET_PORTABLE Pack adam_step(const Pack& gradient, float* means, float* squares, const UpdateRule& rule,
                                const UpdateSettings& settings) {
  const Pack mean = settings.beta1 * load_pack(means) + (1 - settings.beta1) * gradient;
  const Pack square = settings.beta2 * load_pack(squares) + (1 - settings.beta2) * gradient * gradient;
  store_pack(means, mean);
  store_pack(squares, square);
  const Pack root = make_pack([&](int i) { return sqrtf(square[i] * settings.correction2); });
  return settings.rate * rule.rate * settings.correction1 * mean / (root + settings.epsilon);
}

// Loshchilov and Hutter, 2019: the decay does not pass through Adam's normalisation.
DUSKDET_PORTABLE Pack adamw_step(const Pack& value, const Pack& gradient, float* means, float* squares,
                                 const UpdateRule& rule, const UpdateSettings& settings) {
  return adam_step(finite_or_zero(gradient) * (1 / settings.images), means, squares, rule, settings) -
         (rule.decays ? settings.rate * rule.rate * settings.decay : 0) * value;
}

DUSKDET_PORTABLE Pack optimizer_step(const Pack& value, const Pack& gradient, float* velocity, float* squares,
                                     const UpdateRule& rule, const UpdateSettings& settings) {
  if (rule.kind == UpdateRule::Kind::kAdamW)
    return adamw_step(value, gradient, velocity, squares, rule, settings);
  const Pack decayed = decayed_gradient(value, gradient, rule, settings);
  return rule.kind == UpdateRule::Kind::kAdam ? adam_step(decayed, velocity, squares, rule, settings)
                                              : momentum_step(decayed, velocity, rule, settings);
}

// Rolling is linear. So each mini-batch adds its statistic, times the weight that it will have once the
// `later` ones are rolled in too, to the buffer of gradients, and summing that over the ranks rolls them in
// rank order.
DUSKDET_PORTABLE float rolling_weight(int later) {
  return (1 - kRollingDecay) * powf(kRollingDecay, static_cast<float>(later));
}

// A statistic of exactly 0 has seen no data. It starts from its first batch, so that early evaluation works.
DUSKDET_PORTABLE Pack rolled(const Pack& old, const Pack& weighted_sum, int rolls) {
  const float keep = powf(kRollingDecay, static_cast<float>(rolls));
  return where_equal(old, 0, weighted_sum * (1 / (1 - keep)), keep * old + weighted_sum);
}

// In fp16 the gradients are multiplied by a power of two, to keep small ones from vanishing. A step in which
// they overflow is skipped and halves it. Now and then it tries to grow back.
DUSKDET_PORTABLE float next_loss_scale(float scale, bool overflowed, std::int64_t iteration) {
  constexpr int kGrowthPeriod = 500;
  if (overflowed) return scale / 2;
  return iteration % kGrowthPeriod == 0 && scale < kMaxLossScale ? 2 * scale : scale;
}

}  // namespace duskdet
