// Seeded networks and weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "darknet/model.h"
#include "runtime/backend.h"

namespace duskdet::testing {

// The standard distributions differ between libraries; these do not.
class Random {
 public:
  explicit Random(std::uint32_t seed) : engine_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  float uniform(float low, float high) {
    return low + (high - low) * static_cast<float>(engine_() >> 8) * 0x1p-24f;
  }
  std::vector<float> values(std::size_t count, float low, float high);

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::mt19937 engine_;
};

// A valid cfg with odd sizes and channel counts, groups, shared sources and nested routes.
std::string random_cfg(std::uint32_t seed);

// The seeds that a test of random networks tries: DUSKDET_TEST_NETWORKS, or 150.
int network_count();

// Weights that roughly keep the size of a layer's input.
ParameterValues random_values(const darknet::Model& model, std::uint32_t seed);

// A path in the temporary folder that is this process's own. Its file is removed at the end.
class TemporaryFile {
 public:
  TemporaryFile();
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace duskdet::testing
