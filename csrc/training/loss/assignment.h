// Task-aligned assignment (Feng et al., TOOD, 2021): each truth picks the slots, of any head, that already
// predict it best.
#pragma once

#include <cmath>

#include "training/loss/slot.h"

namespace duskdet {

// A slot that a truth has picked. Slots are numbered through all heads.
struct Pick {
  int slot;
  float alignment, iou;
};

// One truth's picks, best first.
struct Picks {
  int count;
  float best_iou;
  Pick picks[kMaxTopK];

  DUSKDET_PORTABLE void offer(const Pick& pick, int top_k) {
    if (!(pick.alignment > 0) || (count == top_k && pick.alignment <= picks[count - 1].alignment)) return;
    int place = count < top_k ? count++ : count - 1;
    for (; place > 0 && picks[place - 1].alignment < pick.alignment; --place) picks[place] = picks[place - 1];
    picks[place] = pick;
  }

  // Once all heads have been offered. Returns the sum of the targets.
  DUSKDET_PORTABLE float finish() {
    best_iou = 0;
    for (int i = 0; i < count; ++i) best_iou = fmaxf(best_iou, picks[i].iou);
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += target(picks[i]);
    return sum;
  }

  // The score that a slot should give: its alignment, scaled so that the best one's is the best IoU.
  DUSKDET_PORTABLE float target(const Pick& pick) const {
    return pick.alignment / picks[0].alignment * best_iou;
  }
};

// Along one axis, the cells whose centres lie inside a truth, and near enough for `scale_x_y` to let them
// predict its centre. The cell that holds that centre always counts.
struct CandidateCells {
  int first, last;

  DUSKDET_PORTABLE CandidateCells(float centre, float size, int cells, float scale_xy) {
    constexpr float kUsableReach = 0.9f;  // The logistic is flat at its ends.
    const auto extent = static_cast<float>(cells);
    const float radius = fmaxf(fminf(size * extent, kUsableReach * scale_xy), 1) / 2;
    const float position = centre * extent - 0.5f;
    first = static_cast<int>(fminf(fmaxf(ceilf(position - radius), 0), extent - 1));
    last = static_cast<int>(fminf(fmaxf(floorf(position + radius), 0), extent - 1));
  }
};

struct Candidates {
  CandidateCells columns, rows;

  DUSKDET_PORTABLE Candidates(const TrainedHead& head, const Box& truth)
      : columns(truth.x, truth.w, head.grid.width, scale_xy_of(head.layout)),
        rows(truth.y, truth.h, head.grid.height, scale_xy_of(head.layout)) {}
};

// `entries_of(cell)` gives the first entry of a cell of this image. `first_slot` is the head's first number.
template <class Value, class CellEntries>
DUSKDET_PORTABLE void offer_candidates(const TrainedHead& head, int first_slot, const AlignedRules& rules,
                                       const Truth& truth, const CellEntries& entries_of, Picks& picks) {
  if (truth.class_id >= head.layout.classes) return;
  const Candidates candidates(head, truth.box);
  const int class_id = head.class_rule(truth.class_id).target;
  for (int y = candidates.rows.first; y <= candidates.rows.last; ++y) {
    for (int x = candidates.columns.first; x <= candidates.columns.last; ++x) {
      const int cell = y * head.grid.width + x;
      for (int slot = 0; slot < head.layout.slots; ++slot) {
        const RawSlot<Value> reader(head.layout, {entries_of(cell) + slot * head.layout.entries()});
        const Anchor anchor = head.anchor(head.anchor_of_slot(slot));
        const float overlap = iou(reader.box(cell, head.grid, anchor, head.network), truth.box);
        const float score = reader.objectness() * reader.probability(class_id);
        const float alignment = powf(score, rules.score_power) * powf(overlap, rules.iou_power);
        picks.offer({first_slot + cell * head.layout.slots + slot, alignment, overlap}, rules.top_k);
      }
    }
  }
}

struct Assignment {
  const Truth* truth = nullptr;  // None for the background.
  float target = 0;
};

// A slot that several truths have picked goes to the one that it overlaps most. `picks` has an entry for
// each.
DUSKDET_PORTABLE Assignment assignment_of(const TrainedHead& head, int cell, int slot_number,
                                          ImageTruths truths, const Picks* picks) {
  const int x = cell % head.grid.width, y = cell / head.grid.width;
  // Most truths are out of a slot's reach, which is quicker to see than that they have not picked it.
  const float reach = fmaxf(scale_xy_of(head.layout), 1) / 2 + 1;
  Assignment best;
  float best_iou = 0;
  for (const Truth& truth : truths) {
    const Picks& own = *picks++;
    if (fabsf(truth.box.y * static_cast<float>(head.grid.height) - static_cast<float>(y)) > reach ||
        fabsf(truth.box.x * static_cast<float>(head.grid.width) - static_cast<float>(x)) > reach) {
      continue;
    }
    for (int i = 0; i < own.count; ++i) {
      const Pick& pick = own.picks[i];
      if (pick.slot == slot_number && pick.iou > best_iou)
        best = {&truth, own.target(pick)}, best_iou = pick.iou;
    }
  }
  return best;
}

}  // namespace duskdet
