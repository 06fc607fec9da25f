// The step that changes the parameters: clipping, the optimiser, the weight average and the loss scale.
#pragma once

#include <cfloat>

#include "training/kernels/input.h"
#include "training/kernels/update.h"

namespace duskdet::training {

// The norm is that of the mean gradient over the batch's images, of all parameters that learn.
template <class Launcher>
void measure_clip_factor(Launcher& launcher, const Update& job) {
  const Array<const float> gradients{job.parameters.gradients};
  const Array<const UpdateRule> rules{job.rules};
  const Array<const int> rule_of_block{job.rule_of_block};
  const Array<const MiniBatchInfo> batch_info{job.batch_info};
  const Array<LossState> loss_state{job.loss_state};
  const float limit = job.max_gradient_norm;
  launcher.template sum<1>(
      {1, 1, static_cast<int>(job.parameters.count / kParameterBlock), 1}, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const UpdateRule& rule = rules[rule_of_block[coord.pixel]];
        if (rule.kind == UpdateRule::Kind::kFixed || rule.kind == UpdateRule::Kind::kRolling ||
            rule.rate == 0)
          return;
        Pack squares = 0;
        for (int i = 0; i < kParameterBlock; i += kPack) {
          const Pack gradient =
              finite_or_zero(gradients.pack(std::int64_t{coord.pixel} * kParameterBlock + i));
          squares = squares + gradient * gradient;
        }
        float total = 0;
        for (int lane = 0; lane < kPack; ++lane) total += squares[lane];
        sums[0] = sums[0] + total;
      },
      DUSKDET_KERNEL(int, int, const double* sums) {
        const float norm =
            sqrtf(static_cast<float>(sums[0])) / (loss_state->loss_scale * batch_info->update.images);
        loss_state->clip_factor = norm > limit ? limit / norm : 1;
      });
}

// A step whose loss or whose scaled gradients are not finite changes nothing.
template <class Launcher>
void record(Launcher& launcher, const Update& job) {
  const ParameterBuffers& buffers = job.parameters;
  const Array<float> values{buffers.values}, gradients{buffers.gradients}, velocity{buffers.velocity};
  const Array<float> squares{buffers.squares}, average{buffers.average}, loss{buffers.loss()};
  const Array<const UpdateRule> rules{job.rules};
  const Array<const int> rule_of_block{job.rule_of_block};
  const Array<const MiniBatchInfo> batch_info{job.batch_info};
  const Array<LossState> loss_state{job.loss_state};
  const bool scales_loss = job.scales_loss;
  if (scales_loss) {
    launcher.for_each(
        buffers.count, DUSKDET_KERNEL(std::int64_t i) {
          if (!(fabsf(gradients[i]) <= FLT_MAX)) loss_state->overflowed = 1;
        });
  }
  if (job.max_gradient_norm > 0) measure_clip_factor(launcher, job);
  launcher.for_each(
      buffers.count / kPack, DUSKDET_KERNEL(std::int64_t pack) {
        const std::int64_t i = pack * kPack;
        const UpdateRule rule = rules[rule_of_block[i / kParameterBlock]];
        const UpdateSettings& settings = batch_info->update;
        const bool is_finite = !loss_state->overflowed && fabsf(loss[0]) <= FLT_MAX;
        const Pack summed = gradients.pack(i);
        Pack value = values.pack(i);
        store_pack(&gradients[i], 0);
        if (rule.kind == UpdateRule::Kind::kRolling) {
          if (is_finite && rule.uses > 0) value = rolled(value, summed, settings.mini_batches * rule.uses);
        } else if (rule.kind != UpdateRule::Kind::kFixed && is_finite &&
                   settings.iteration >= rule.first_update) {
          const Pack gradient = summed * (loss_state->clip_factor / loss_state->loss_scale);
          value = clipped(value + optimizer_step(value, gradient, &velocity[i],
                                                 squares.get() ? &squares[i] : nullptr, rule, settings),
                          rule.max_value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kUpdate) {
          store_pack(&average[i], settings.ema_decay * average.pack(i) + (1 - settings.ema_decay) * value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kCopyToWeights)
          value = average.pack(i);
        store_pack(&values[i], value);
        const bool learns = rule.kind != UpdateRule::Kind::kFixed && rule.kind != UpdateRule::Kind::kRolling;
        if (!is_within(value, learns ? settings.max_sound_value : FLT_MAX)) loss_state->has_exploded = 1;
      });
  launcher.for_each(
      1, DUSKDET_KERNEL(std::int64_t) {
        const float scale =
            next_loss_scale(loss_state->loss_scale, loss_state->overflowed, batch_info->update.iteration);
        loss_state[0] = {
            .loss = loss[0], .loss_scale = scales_loss ? scale : 1, .has_exploded = loss_state->has_exploded};
        loss[0] = 0;
      });
}

}  // namespace duskdet::training
