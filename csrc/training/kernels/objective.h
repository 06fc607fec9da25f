// The loss of a head, and the update of the parameters.
#pragma once

#include <cfloat>

#include "training/kernels/input.h"
#include "training/kernels/update.h"
#include "training/loss/region.h"
#include "training/loss/yolo.h"

namespace duskdet::training {

// The slots work out their gradients in fp32, in the scratch. A second kernel scales and stores them.
template <class Launcher>
void record(Launcher& launcher, const Loss& job) {
  using Value = typename Launcher::Value;
  const ViewOn<Launcher> in = job.input;
  const TrainedHead head = job.head;
  const DeviceBatch device_batch = job.device_batch;
  const Array<const MiniBatchInfo> batch_info{device_batch.batch_info};
  const Array<const LossState> loss_state{job.loss_state};
  const Array<float> gradients{job.scratch}, total{job.total};
  const Shape slots{in.shape.n, 1, in.shape.h * in.shape.w, head.layout.slots};
  launcher.template sum<3>(
      slots, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const int pixel = coord.n * slots.h + coord.y, first = coord.x * head.layout.entries();
        float* const own = &gradients[std::int64_t{pixel} * in.shape.c + first];
        const ImageTruths truths = truths_of(device_batch, coord.n);
        const SlotCost cost =
            head.layout.kind == HeadKind::kRegion
                ? RegionSlot<Value>(head, coord.y, coord.x, in.at(pixel, first), own)
                      .write_gradients(truths, batch_info->images_seen)
                : YoloSlot<Value>(head, coord.y, coord.x, in.at(pixel, first), own).write_gradients(truths);
        // A logistic would hide an infinite input, and so a network that has diverged.
        const float poison = 0 * in.value(pixel, first + head.layout.objectness_entry());
        sums[0] = sums[0] + (cost.squares + poison);
        sums[1] = sums[1] + cost.iou_loss;
        sums[2] = sums[2] + cost.assignments;
      },
      DUSKDET_KERNEL(int, int, const double* sums) {
        const LossRules& rules = head.rules;
        const double mean_iou_loss = sums[2] > 0 ? sums[1] / sums[2] : 0;
        const double cost = rules.cost_includes_iou
                                ? rules.object_weight * sums[0] + rules.box_weight * mean_iou_loss
                                : sums[0];
        total[0] += batch_info->loss_weight * static_cast<float>(cost);
      });
  const float weight = head.rules.gradient_weight;
  launcher.fill_values(
      job.gradient, job.accumulate, DUSKDET_KERNEL(Coord coord) {
        return gradients[std::int64_t{coord.pixel} * in.shape.c + coord.c] * weight * loss_state->loss_scale;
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
          const Pack gradient =
              decayed_gradient(value, summed * (1 / loss_state->loss_scale), rule, settings);
          const Pack step = rule.kind == UpdateRule::Kind::kAdam
                                ? adam_step(gradient, &velocity[i], &squares[i], rule, settings)
                                : momentum_step(gradient, &velocity[i], rule, settings);
          value = clipped(value + step, rule.max_value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kUpdate) {
          store_pack(&average[i], settings.ema_decay * average.pack(i) + (1 - settings.ema_decay) * value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kCopyToWeights)
          value = average.pack(i);
        store_pack(&values[i], value);
      });
  launcher.for_each(
      1, DUSKDET_KERNEL(std::int64_t) {
        const float scale =
            next_loss_scale(loss_state->loss_scale, loss_state->overflowed, batch_info->update.iteration);
        loss_state[0] = {loss[0], scales_loss ? scale : 1, 0};
        loss[0] = 0;
      });
}

}  // namespace duskdet::training
