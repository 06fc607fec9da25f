// The tuned parts around a network, each against its plain version.
#include <doctest.h>

#include <limits>

#include "compare.h"
#include "cpu/detection/input.h"
#include "cpu/detection/tuned_input.h"
#include "cpu/program/workspace.h"
#include "math/activation.h"
#include "random_model.h"
#include "runtime/devices.h"
#include "runtime/nms.h"

namespace duskdet::testing {
namespace {

const cpu::KernelSet& kernels_named(const std::string& name) {
  return cpu::kernels_for(cpu::choose_instruction_set(name));
}

TEST_CASE("vector activations are accurate over the whole range of floats") {
  std::vector<float> x = Random(0).values(4000, -25, 25);
  for (float size = 1e-30f; size < 1e30f; size *= 3) x.insert(x.end(), {size, -size});
  x.resize(round_up<std::size_t>(x.size(), 16));
  std::vector<float> y(x.size());
  for (const std::string& name : usable_instruction_sets()) {
    for (const Activation activation : {Activation::kLeaky, Activation::kRelu, Activation::kRelu6,
                                        Activation::kLogistic, Activation::kSwish, Activation::kMish}) {
      INFO(name, " ", name_of(activation));
      kernels_named(name).element_wise({1, static_cast<int>(x.size()), {x.data()}, {y.data()}, {activation}});
      float worst = 0;
      for (std::size_t i = 0; i < x.size(); ++i) {
        const float expected = activate(activation, x[i]);
        worst = std::max(worst, relative_error({&y[i], 1}, {&expected, 1}, 1e-2f));
      }
      CHECK(worst < 2e-6f);
    }
  }
}

TEST_CASE("subnormals are flushed inside a kernel's task, and only there") {
  volatile float smallest_normal = std::numeric_limits<float>::min(), half = 1;
  {
    const cpu::FlushSubnormals flush;
    half = smallest_normal / 2;
  }
  CHECK(half == 0);
  half = smallest_normal / 2;
  CHECK(half > 0);
}

TEST_CASE("a product gives the same sums however A is laid out") {
  constexpr int kColumns = 32;
  Random random(0);
  for (const std::string& name : usable_instruction_sets()) {
    const cpu::KernelSet& kernels = kernels_named(name);
    for (int trial = 0; trial < 150; ++trial) {
      const int rows = random.between(1, 26), depth = random.between(1, 13);
      const int columns = random.between(1, kColumns / kernels.lanes) * kernels.lanes;
      const auto [stride, step] = random.pick({std::pair{depth, 1}, {1, rows}, {2 * depth, 2}});
      const std::vector<float> a = random.values((rows - 1) * stride + (depth - 1) * step + 1, -1, 1);
      const std::vector<float> b = random.values(depth * kColumns, -1, 1);
      std::vector<float> c(rows * columns), expected(c.size());
      for (int i = 0; i < rows * columns; ++i) {
        for (int k = 0; k < depth; ++k)
          expected[i] += a[i / columns * stride + k * step] * b[k * kColumns + i % columns];
      }
      kernels.gemm({.rows = rows,
                    .columns = columns,
                    .depth = depth,
                    .a = {a.data(), stride},
                    .b = {b.data(), kColumns},
                    .b_panel_stride = kernels.panel,
                    .c = {c.data(), columns},
                    .a_step = step});
      INFO(name, ": ", rows, " x ", columns, " x ", depth, ", step ", step);
      CHECK(relative_error(c, expected, 1) < 1e-6f);
    }
  }
}

TEST_CASE("resize and letterbox") {
  ThreadPool pool(2);
  Random random(0);
  for (int trial = 0; trial < 100; ++trial) {
    const Size from{random.between(1, 70), random.between(1, 70)};
    const Shape to{2, random.pick({1, 3, 3, 4}), random.between(1, 40), random.between(1, 40)};
    const std::ptrdiff_t row = from.width * to.c + random.between(0, 5);
    std::vector<std::uint8_t> pixels((from.height - 1) * row + from.width * to.c);
    for (std::uint8_t& value : pixels) value = static_cast<std::uint8_t>(random.between(0, 255));
    const Image images[] = {{pixels.data(), from, row}, {pixels.data(), {from.width, 1}, row}};
    const ImageBatch batch{images, random.one_in(2), to.c >= 3 && random.one_in(2)};
    std::vector<float> expected(to.values());
    cpu::resize_images(batch, {expected.data(), to, to.c}, pool);
    for (const std::string& name : usable_instruction_sets()) {
      INFO(name, ": ", from, " to ", to);
      cpu::Workspace workspace(kernels_named(name), pool);
      std::vector<float> actual(to.values());
      cpu::resize_images(batch, {actual.data(), to, to.c}, workspace);
      CHECK(relative_error(actual, expected, 1) < 1e-6f);
    }
  }
}

std::vector<int> survivors_of_all_pairs(Detections detections, NmsRule rule, float threshold) {
  std::ranges::sort(detections, ranks_before);
  Detections kept;
  std::vector<int> slots;
  for (const Detection& candidate : detections) {
    if (std::ranges::any_of(kept, [&](const Detection& better) {
          return suppresses(better.box, candidate.box, rule, threshold, 1.5f);
        }))
      continue;
    kept.push_back(candidate);
    slots.push_back(candidate.slot);
  }
  return slots;
}

TEST_CASE("suppression through the tree equals trying every pair") {
  Random random(0);
  for (int trial = 0; trial < 30; ++trial) {
    Detections detections;
    const auto side = [&] {
      return random.one_in(50) ? random.pick({0.f, -0.1f, 1e-9f, 1e20f, INFINITY})
                               : std::exp(random.uniform(-3.5f, 0));
    };
    for (int slot = random.between(50, 600); slot > 0; --slot) {
      Box box{random.uniform(0, 1), random.uniform(0, 1), side(), side()};
      if (!detections.empty() && random.one_in(10)) box = detections.back().box;
      detections.push_back({box, static_cast<float>(random.between(1, 200)), 1, 0, slot});
    }
    const NmsRule rule{.by_distance = random.one_in(2)};
    const float threshold = random.pick({0.001f, 0.2f, 0.45f, 0.9f, 1.f});
    const std::vector<int> expected = survivors_of_all_pairs(detections, rule, threshold);
    detections.resize(non_max_suppression(detections, rule, threshold, 1.5f));
    CAPTURE(trial);
    CHECK(std::ranges::equal(detections, expected, {}, &Detection::slot));
  }
}

}  // namespace
}  // namespace duskdet::testing
