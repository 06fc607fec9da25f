// The update of a pack of parameters. A delta is minus the gradient, summed over the batch's images.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "training/kernels/pack.h"
#include "training/update_rules.h"

namespace duskdet {

// The share of a rolling mean or variance that survives one mini-batch.
inline constexpr float kRollingKeep = 0.99f;

DUSKDET_PORTABLE Pack within(const Pack& value, float bound) {
  return at_most(at_least(value, -bound), bound);
}

// A delta that is not finite counts as 0.
DUSKDET_PORTABLE Pack decayed_delta(const Pack& value, const Pack& delta, const UpdateRule& rule,
                                    const UpdateSettings& settings) {
  return where_equal(delta * 0, 0, delta, 0) - (rule.decays ? settings.decay * settings.images : 0) * value;
}

DUSKDET_PORTABLE Pack momentum_step(const Pack& delta, float* velocity, const UpdateRule& rule,
                                    const UpdateSettings& settings) {
  const Pack moved = within(load_pack(velocity) + delta, rule.largest_velocity);
  store_pack(velocity, settings.momentum * moved);
  return settings.rate * rule.rate / settings.images * moved;
}

DUSKDET_PORTABLE Pack adam_step(const Pack& delta, float* means, float* squares, const UpdateRule& rule,
                                const UpdateSettings& settings) {
  const Pack mean = settings.beta1 * load_pack(means) + (1 - settings.beta1) * delta;
  const Pack square = settings.beta2 * load_pack(squares) + (1 - settings.beta2) * delta * delta;
  store_pack(means, mean);
  store_pack(squares, square);
  const Pack root = make_pack([&](int i) { return sqrtf(square[i] * settings.correction2); });
  return settings.rate * rule.rate * settings.correction1 * mean / (root + settings.epsilon);
}

// Rolling is linear. So each mini-batch adds its statistic, times the weight that it will have once the
// `later` ones are rolled in too, to the buffer of deltas, and summing that over the ranks rolls them in rank
// order.
DUSKDET_PORTABLE float rolling_weight(int later) {
  return (1 - kRollingKeep) * powf(kRollingKeep, static_cast<float>(later));
}

// A statistic of exactly 0 has seen no data. It starts from its first batch, so that early evaluation works.
DUSKDET_PORTABLE Pack rolled(const Pack& old, const Pack& weighted_sum, int rolls) {
  const float keep = powf(kRollingKeep, static_cast<float>(rolls));
  return where_equal(old, 0, weighted_sum * (1 / (1 - keep)), keep * old + weighted_sum);
}

// In fp16 the deltas are multiplied by a power of two, to keep small ones from vanishing. A step in which
// they overflow is skipped and halves it. Now and then it tries to grow back.
DUSKDET_PORTABLE float next_loss_scale(float scale, bool overflowed, std::int64_t iteration) {
  constexpr int kGrowthPeriod = 500;
  if (overflowed) return scale / 2;
  return iteration % kGrowthPeriod == 0 && scale < kLargestLossScale ? 2 * scale : scale;
}

}  // namespace duskdet
