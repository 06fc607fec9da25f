// The loss of a head, by Darknet's assignment.
#pragma once

#include "training/kernels/input.h"
#include "training/loss/region.h"
#include "training/loss/yolo.h"

namespace duskdet::training {

// Otherwise 0. A logistic would hide an infinite input. `first` is the slot's first channel.
template <class T>
DUSKDET_PORTABLE float nan_if_diverged(const View<T>& in, const TrainedHead& head, int pixel, int first) {
  return 0 * in.value(pixel, first + head.layout.objectness_entry());
}

// The slots work out their gradients in fp32, in the scratch. This scales and stores them.
template <class Launcher>
void store_head_gradients(Launcher& launcher, const Loss& job, float weight) {
  const Array<const float> gradients{job.scratch};
  const Array<const LossState> loss_state{job.loss_state};
  const int channels = job.input.shape.c;
  launcher.fill_values(
      job.gradient, job.accumulate, DUSKDET_KERNEL(Coord coord) {
        return gradients[std::int64_t{coord.pixel} * channels + coord.c] * weight * loss_state->loss_scale;
      });
}

template <class Launcher>
void record(Launcher& launcher, const Loss& job) {
  using Value = typename Launcher::Value;
  const ViewOn<Launcher> in = job.input;
  const TrainedHead head = job.head;
  const DeviceBatch device_batch = job.device_batch;
  const Array<const MiniBatchInfo> batch_info{device_batch.batch_info};
  const Array<float> gradients{job.scratch}, total{job.total};
  const Shape slots{in.shape.n, 1, in.shape.h * in.shape.w, head.layout.slots};
  launcher.for_each(in.shape.values(), DUSKDET_KERNEL(std::int64_t index) { gradients[index] = 0; });
  launcher.template sum<3>(
      slots, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const int pixel = coord.n * slots.h + coord.y, first = coord.x * head.layout.entries();
        float* const own = &gradients[std::int64_t{pixel} * in.shape.c + first];
        const ImageTruths truths = truths_of(device_batch, coord.n);
        const SlotCost cost =
            head.layout.is<RegionHead>()
                ? RegionSlot<Value>(head, coord.y, coord.x, in.at(pixel, first), own)
                      .write_gradients(truths, batch_info->images_seen)
                : YoloSlot<Value>(head, coord.y, coord.x, in.at(pixel, first), own).write_gradients(truths);
        sums[0] = sums[0] + (cost.squares + nan_if_diverged(in, head, pixel, first));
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
  store_head_gradients(launcher, job, head.rules.gradient_weight);
}

}  // namespace duskdet::training
