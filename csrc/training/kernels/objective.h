// The loss of a head, and the update of the parameters.
#pragma once

#include <cfloat>

#include "training/kernels/input.h"
#include "training/kernels/update.h"
#include "training/loss/region.h"
#include "training/loss/yolo.h"

namespace duskdet::training {

// The slots work out their deltas in fp32, in the scratch. A second kernel scales and stores them.
template <class Launcher>
void record(Launcher& launcher, const Loss& job) {
  using Value = typename Launcher::Value;
  const ViewOn<Launcher> in = job.input;
  const TrainedHead head = job.head;
  const Feed feed = job.feed;
  const Array<const Pass> pass{feed.pass};
  const Array<const Status> status{job.status};
  const Array<float> deltas{job.scratch}, total{job.total};
  const Shape slots{in.shape.n, 1, in.shape.h * in.shape.w, head.layout.slots};
  launcher.template sum<3>(
      slots, SumOver::kBatch,
      DUSKDET_KERNEL(Place place, Pack * sums) {
        const int pixel = place.n * slots.h + place.y, first = place.x * head.layout.entries();
        float* const own = &deltas[std::int64_t{pixel} * in.shape.c + first];
        const ImageTruths truths = truths_of(feed, place.n);
        const SlotCost cost =
            head.layout.kind == HeadKind::kRegion
                ? RegionSlot<Value>(head, place.y, place.x, in.at(pixel, first), own)
                      .write_deltas(truths, pass->images_seen)
                : YoloSlot<Value>(head, place.y, place.x, in.at(pixel, first), own).write_deltas(truths);
        // A logistic would hide an infinite input, and so a network that has diverged.
        const float poison = 0 * in.value(pixel, first + head.layout.objectness_entry());
        sums[0] = sums[0] + (cost.squares + poison);
        sums[1] = sums[1] + cost.overlap_loss;
        sums[2] = sums[2] + cost.assignments;
      },
      DUSKDET_KERNEL(int, int, const double* sums) {
        const LossRules& rules = head.rules;
        const double mean_overlap_loss = sums[2] > 0 ? sums[1] / sums[2] : 0;
        const double cost = rules.cost_shows_overlap
                                ? rules.object_weight * sums[0] + rules.box_weight * mean_overlap_loss
                                : sums[0];
        total[0] += pass->loss_weight * static_cast<float>(cost);
      });
  const float weight = head.rules.delta_weight;
  launcher.fill_values(
      job.delta, job.accumulate, DUSKDET_KERNEL(Place place) {
        return deltas[std::int64_t{place.pixel} * in.shape.c + place.c] * weight * status->loss_scale;
      });
}

// A step whose loss or whose scaled deltas are not finite changes nothing.
template <class Launcher>
void record(Launcher& launcher, const Update& job) {
  const ParameterBuffers& buffers = job.parameters;
  const Array<float> values{buffers.values}, deltas{buffers.deltas}, velocity{buffers.velocity};
  const Array<float> squares{buffers.squares}, average{buffers.average}, loss{buffers.loss()};
  const Array<const UpdateRule> rules{job.rules};
  const Array<const int> rule_of_block{job.rule_of_block};
  const Array<const Pass> pass{job.pass};
  const Array<Status> status{job.status};
  const bool scales_loss = job.scales_loss;
  if (scales_loss) {
    launcher.for_each(
        buffers.count, DUSKDET_KERNEL(std::int64_t i) {
          if (!(fabsf(deltas[i]) <= FLT_MAX)) status->overflowed = 1;
        });
  }
  launcher.for_each(
      buffers.count / kPack, DUSKDET_KERNEL(std::int64_t pack) {
        const std::int64_t i = pack * kPack;
        const UpdateRule rule = rules[rule_of_block[i / kParameterBlock]];
        const UpdateSettings& settings = pass->update;
        const bool sound = !status->overflowed && fabsf(loss[0]) <= FLT_MAX;
        const Pack summed = deltas.pack(i);
        Pack value = values.pack(i);
        store_pack(&deltas[i], 0);
        if (rule.kind == UpdateRule::Kind::kRolling) {
          if (sound && rule.uses > 0) value = rolled(value, summed, settings.mini_batches * rule.uses);
        } else if (rule.kind != UpdateRule::Kind::kFixed && sound &&
                   settings.iteration >= rule.first_update) {
          const Pack delta = decayed_delta(value, summed * (1 / status->loss_scale), rule, settings);
          const Pack step = rule.kind == UpdateRule::Kind::kAdam
                                ? adam_step(delta, &velocity[i], &squares[i], rule, settings)
                                : momentum_step(delta, &velocity[i], rule, settings);
          value = within(value + step, rule.largest_value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kFollow) {
          store_pack(&average[i],
                     settings.average_keep * average.pack(i) + (1 - settings.average_keep) * value);
        }
        if (rule.averaged && settings.average == UpdateSettings::Average::kReplace) value = average.pack(i);
        store_pack(&values[i], value);
      });
  launcher.for_each(
      1, DUSKDET_KERNEL(std::int64_t) {
        const float scale = next_loss_scale(status->loss_scale, status->overflowed, pass->update.iteration);
        status[0] = {loss[0], scales_loss ? scale : 1, 0};
        loss[0] = 0;
      });
}

}  // namespace duskdet::training
