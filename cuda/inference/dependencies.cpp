#include "inference/dependencies.h"

#include <algorithm>
#include <bitset>

namespace duskdet::cuda {
namespace {

// Steps further apart than this always keep their order, so that the search takes linear time.
constexpr int kHorizon = 64;

bool overlap(const ChannelRange& a, const ChannelRange& b) {
  if (a.buffer != b.buffer) return a.begin < b.end && b.begin < a.end;
  return a.first_channel < b.end_channel && b.first_channel < a.end_channel;
}

bool overlap(const std::vector<ChannelRange>& some, const std::vector<ChannelRange>& others) {
  return std::ranges::any_of(some, [&](const ChannelRange& one) {
    return std::ranges::any_of(others, [&](const ChannelRange& other) { return overlap(one, other); });
  });
}

bool conflict(const Footprint& a, const Footprint& b) {
  return overlap(a.writes, b.reads) || overlap(a.reads, b.writes) || overlap(a.writes, b.writes);
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(const std::vector<Footprint>& steps) {
  std::vector<std::vector<int>> dependencies(steps.size());
  std::vector<std::bitset<2 * kHorizon>> ancestors(steps.size());  // Bit d: the step d places earlier.
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (int distance = 1; distance < 2 * kHorizon && distance <= step; ++distance) {
      const int earlier = step - distance;
      if (ancestors[step][distance] || (distance < kHorizon && !conflict(steps[earlier], steps[step])))
        continue;
      dependencies[step].push_back(earlier);
      ancestors[step] |= ancestors[earlier] << distance;
      ancestors[step].set(distance);
    }
  }
  return dependencies;
}

}  // namespace duskdet::cuda
