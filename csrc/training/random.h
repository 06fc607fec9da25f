// Random numbers as pure functions of a key, so that no generator has to be saved or shared.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.h"

namespace duskdet {

// The `index`th number of the SplitMix64 sequence that starts at `key`. It also serves as a further key.
DUSKDET_PORTABLE std::uint64_t random_bits(std::uint64_t key, std::uint64_t index) {
  std::uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// In [0, 1), from the lowest 24 bits.
DUSKDET_PORTABLE float unit_interval(std::uint64_t bits) {
  return static_cast<float>(static_cast<int>(bits & 0xffffff)) / 0x1000000;
}

DUSKDET_PORTABLE float standard_normal(std::uint64_t bits) {
  return sqrtf(-2 * logf(1 - unit_interval(bits))) * cosf(6.2831853f * unit_interval(bits >> 24));
}

// Each use of randomness has a key of its own, so that none disturbs another.
enum class RandomStream { kWeights, kImages, kAugmentation, kSize, kRate, kDropout, kEpochOrder };

class Random {
 public:
  Random(std::uint64_t seed, RandomStream stream, std::int64_t counter, std::int64_t index = 0)
      : key_(random_bits(random_bits(random_bits(seed, static_cast<std::uint64_t>(stream)), counter),
                         index)) {}

  std::uint64_t bits() { return random_bits(key_, drawn_++); }
  int below(int bound) { return static_cast<int>(bits() % static_cast<std::uint64_t>(bound)); }
  bool coin() { return bits() & 1; }
  float between(float low, float high) { return low + (high - low) * unit_interval(bits()); }

  // From 1 to `range`, or as likely its inverse.
  float factor(float range) {
    const float drawn = between(1, range);
    return coin() ? drawn : 1 / drawn;
  }

 private:
  std::uint64_t key_, drawn_ = 0;
};

}  // namespace duskdet
