// Task-aligned assignment over all heads, and then each head's loss.
#pragma once

#include "training/kernels/loss.h"
#include "training/loss/aligned.h"

namespace duskdet::training {

// A program is compiled for any number of truths, so those of an image are dealt out to so many workers.
inline constexpr int kTruthWorkers = 64;

template <class Launcher>
void record(Launcher& launcher, const Assign& job) {
  using Value = typename Launcher::Value;
  const ViewOn<Launcher> in = job.input;
  const TrainedHead head = job.head;
  const AlignedRules rules = job.table.rules;
  const Array<const int> first_truth{job.device_batch.first_truth};
  const Array<const Truth> truths{job.device_batch.truths};
  const Array<Picks> picks{job.table.picks};
  const Array<float> target_sum{job.table.target_sum};
  const int first_slot = job.first_slot;
  launcher.for_each(
      in.shape.n * kTruthWorkers, DUSKDET_KERNEL(std::int64_t index) {
        const int image = static_cast<int>(index / kTruthWorkers), worker = index % kTruthWorkers;
        const auto entries_of = [&](int cell) { return in.at(in.pixel(image, 0, cell), 0); };
        for (int i = first_truth[image] + worker; i < first_truth[image + 1]; i += kTruthWorkers) {
          if (first_slot == 0) picks[i].count = 0;
          offer_candidates<Value>(head, first_slot, rules, truths[i], entries_of, picks[i]);
        }
      });
  if (!job.is_last) return;
  launcher.template sum<1>(
      {in.shape.n, 1, 1, kTruthWorkers}, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        for (int i = first_truth[coord.n] + coord.x; i < first_truth[coord.n + 1]; i += kTruthWorkers) {
          sums[0] = sums[0] + picks[i].finish();
        }
      },
      DUSKDET_KERNEL(int, int, const double* sums) {
        target_sum[0] = fmaxf(static_cast<float>(sums[0]), 1);
      });
}

// The loss is divided by the sum of the targets. As an update divides by the images, it is multiplied by
// them.
template <class Launcher>
void record(Launcher& launcher, const AlignedLoss& job) {
  using Value = typename Launcher::Value;
  const ViewOn<Launcher> in = job.input;
  const TrainedHead head = job.head;
  const AlignedRules rules = job.table.rules;
  const DeviceBatch device_batch = job.device_batch;
  const Array<const int> first_truth{device_batch.first_truth};
  const Array<const MiniBatchInfo> batch_info{device_batch.batch_info};
  const Array<const Picks> picks{job.table.picks};
  const Array<const float> target_sum{job.table.target_sum};
  const Array<float> gradients{job.scratch}, total{job.total};
  const Shape slots{in.shape.n, 1, in.shape.h * in.shape.w, head.layout.slots};
  const int first_slot = job.first_slot;
  const auto images = static_cast<float>(in.shape.n);
  launcher.template sum<1>(
      slots, SumOver::kBatch,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const int cell = coord.y, pixel = coord.n * slots.h + cell, entries = head.layout.entries();
        const int first = coord.x * entries;
        float* const own = &gradients[std::int64_t{pixel} * in.shape.c + first];
        const Assignment assignment =
            assignment_of(head, cell, first_slot + cell * slots.w + coord.x, truths_of(device_batch, coord.n),
                          &picks[first_truth[coord.n]]);
        const float loss = AlignedSlot<Value>(head, rules, cell, coord.x, in.at(pixel, first), own)
                               .write_gradients(assignment);
        const float weight = images / target_sum[0];
        for (int entry = 0; entry < entries; ++entry) own[entry] *= weight;
        sums[0] = sums[0] + (weight * loss + nan_if_diverged(in, head, pixel, first));
      },
      DUSKDET_KERNEL(int, int, const double* sums) {
        total[0] += batch_info->loss_weight * static_cast<float>(sums[0]);
      });
  store_head_gradients(launcher, job, 1);
}

}  // namespace duskdet::training
