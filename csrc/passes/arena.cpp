#include "passes/arena.h"

#include <algorithm>
#include <numeric>

namespace duskdet {

// Largest first, each at the lowest offset where it fits.
ArenaPlan pack_buffers(std::span<const Lifetime> buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    return buffers[a].bytes != buffers[b].bytes ? buffers[a].bytes > buffers[b].bytes : a < b;
  });

  ArenaPlan plan{.offsets = std::vector<std::size_t>(buffers.size())};
  const auto offset_of = [&](std::size_t i) { return plan.offsets[i]; };
  std::vector<std::size_t> placed;  // By rising offset.
  for (const std::size_t i : order) {
    const Lifetime& buffer = buffers[i];
    if (buffer.bytes == 0) break;
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (buffers[other].last < buffer.first || buffer.last < buffers[other].first) continue;
      if (offset + buffer.bytes <= plan.offsets[other]) break;
      offset = std::max(offset, round_up(plan.offsets[other] + buffers[other].bytes, kArenaAlignment));
    }
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, round_up(offset + buffer.bytes, kArenaAlignment));
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), i);
  }
  return plan;
}

ArenaPlan plan_arena(const Schedule& schedule, std::span<const Placement> placements,
                     std::span<const Access> steps) {
  const int end = static_cast<int>(steps.size());
  std::vector<Lifetime> buffers(placements.size(), {.first = end});
  const auto touch = [&](ValueId value, int step) {
    const Placement& placement = placements[value];
    Lifetime& buffer = buffers[placement.owner];
    buffer = {schedule.bytes(value, schedule.shapes[value].pixels() * placement.stride),
              std::min(buffer.first, step), std::max(buffer.last, step)};
  };
  touch(0, 0);
  touch(0, end);
  for (const ValueId output : schedule.outputs) touch(output, end);
  for (int step = 0; step < end; ++step) {
    for (const ValueId value : steps[step].reads) touch(value, step);
    for (const ValueId value : steps[step].writes) touch(value, step);
  }
  const ArenaPlan packed = pack_buffers(buffers);
  ArenaPlan plan{.bytes = packed.bytes};
  for (const Placement& placement : placements) {
    plan.offsets.push_back(packed.offsets[placement.owner] +
                           schedule.bytes(placement.owner, placement.offset));
  }
  return plan;
}

}  // namespace duskdet
