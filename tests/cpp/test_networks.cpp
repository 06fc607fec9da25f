// Whole networks on each instruction set, against the reference kernels.
#include <doctest.h>

#include <numeric>

#include "compare.h"
#include "core/errors.h"
#include "cpu/kernels.h"
#include "engine/engine.h"
#include "networks.h"
#include "random_model.h"
#include "runtime/devices.h"

namespace duskdet::testing {
namespace {

std::vector<BackendOptions> tuned_backends(int threads) {
  std::vector<BackendOptions> backends;
  for (const std::string& name : usable_instruction_sets()) {
    backends.push_back({.threads = threads, .kernels = name});
    if (name == "portable" || cpu::has_bf16(cpu::choose_instruction_set(name))) {
      backends.push_back({.precision = Precision::kBf16, .threads = threads, .kernels = name});
    }
  }
  backends.push_back(
      {.precision = Precision::kBf16, .threads = threads, .kernels = "portable", .emulate_amx = true});
  if (cpu::amx_kernels()) backends.push_back({.precision = Precision::kBf16, .threads = threads});
  return backends;
}

// In bf16 each layer rounds its input and its weights. The errors add up as the root of their number, and the
// worst of a tensor's values lies a few deviations out.
float tolerance(const BackendOptions& options, std::size_t layers) {
  return options.precision == Precision::kFp32 ? 1e-4f : 3 * 0x1p-8f * std::sqrt(2.f * layers + 1);
}

void check_against_reference(const std::string& cfg, std::uint32_t seed) {
  CAPTURE(cfg);
  Random random(seed);
  const darknet::Model model = darknet::parse_model(cfg, "random.cfg");
  const FoldedModel folded = fold_for_inference(model, random_values(model, seed));
  Shape input = model.input;
  input.n = random.pick({1, 1, 2, 3});
  const std::vector<float> x = random.values(input.values(), 0, 1);

  // Asking for every layer forbids fusion, and asking for the last allows all.
  std::vector<int> every(model.layers.size());
  std::iota(every.begin(), every.end(), 0);
  const auto reference = make_cpu_backend(folded, {.threads = 1, .kernels = "reference"});
  const Tensors expected = forward(model, *reference, input, x, every);
  for (const BackendOptions& options : tuned_backends(random.between(1, 3))) {
    const auto backend = make_cpu_backend(folded, options);
    INFO(backend->description(), ", batch ", input.n, ", seed ", seed);
    for (const std::vector<int>& layers : {every, {every.back()}}) {
      const Tensors actual = forward(model, *backend, input, x, layers);
      for (std::size_t i = 0; i < layers.size(); ++i) {
        CAPTURE(layers[i]);
        // A layer may shrink its input, which is about 1, without shrinking the error in it.
        REQUIRE(relative_error(actual[i], expected[layers[i]], 1) <= tolerance(options, layers[i] + 1));
      }
    }
  }
}

TEST_CASE("random networks") {
  for (int seed = 0; seed < network_count(); ++seed) check_against_reference(random_cfg(seed), seed);
}

TEST_CASE("every length of a ragged Winograd tile") {
  for (int side = 1; side <= 6; ++side) {
    check_against_reference(net(side, 7 - side, 13) + layer(17, 3), side);
    check_against_reference(net(18 + side, 25 - side, 12) + layer(12, 3, 1, "mish"), side);
    check_against_reference(net(7 + 2 * side, 20 - 2 * side, 48) + layer(49, 3, 2), side);
  }
}

TEST_CASE("maps in bf16 pass through residuals, routes, pools and upsampling") {
  const std::string cfg = net(20, 12, 3) + layer(17, 3) + "[maxpool]\nsize=2\nstride=2\n" +
                          layer(17, 3, 1, "mish") + "[shortcut]\nfrom=-2\n" + layer(70, 3, 2, "linear") +
                          "[upsample]\nstride=2\n" + "[maxpool]\nsize=3\nstride=1\n[route]\nlayers=-1,3\n" +
                          layer(33, 1);
  check_against_reference(cfg, 1);

  const darknet::Model model = darknet::parse_model(cfg, "test.cfg");
  const FoldedModel folded = fold_for_inference(model, random_values(model, 0));
  const auto bytes = [&](bool on_tiles) {
    const BackendOptions options{
        .precision = Precision::kBf16, .threads = 1, .kernels = "portable", .emulate_amx = on_tiles};
    return make_cpu_backend(folded, options)
        ->compile(model.input, values_of_layers(model, std::vector{8}))
        ->bytes();
  };
  CHECK(bytes(true) < 0.7 * bytes(false));
}

TEST_CASE("layers wide enough for Winograd in bf16") {
  const std::string residual = "[shortcut]\nfrom=-2\n", pool = "[maxpool]\nsize=2\nstride=2\n";
  for (int side = 1; side <= 4; ++side)
    check_against_reference(net(side, 5 - side, 63 + side) + layer(67, 3), side);
  check_against_reference(
      net(6, 4, 70) + layer(70, 3, 1, "mish") + layer(70, 3) + residual + layer(65, 3, 1, "swish") + pool, 5);
}

TEST_CASE("bf16 layers that read their input as a band") {
  const std::string wide = "[convolutional]\nfilters=300\nactivation=leaky\n";
  for (int seed = 0; seed < 4; ++seed) {
    const std::string start = net(5 + 3 * seed, 12 - 3 * seed, 130);
    check_against_reference(start + layer(130, 5, 1, "mish") + "[shortcut]\nfrom=-1\n", seed);
    check_against_reference(start + wide + "size=3\npad=1\ndilation=2\n", seed);
    check_against_reference(start + wide + text("size=", 2 + seed % 2, "\npadding=", seed, "\n"), seed);
  }
  check_against_reference(net(47, 45, 40) + layer(260, 4), 4);
}

TEST_CASE("layers that are cut into several blocks and passes") {
  const std::string residual = "[shortcut]\nfrom=-2\n", pool = "[maxpool]\nsize=2\nstride=2\n";
  check_against_reference(net(76, 70, 12) + layer(12, 3) + layer(12, 3) + residual + layer(20, 3) + pool, 1);
  check_against_reference(net(62, 67, 12) + layer(350, 3), 4);
  check_against_reference(net(7, 6, 150) + layer(70, 3) + layer(70, 3, 2, "swish"), 2);
  check_against_reference(net(59, 61, 33) + layer(130, 3), 5);
  check_against_reference(net(33, 35, 270) + layer(12, 3), 4);
  check_against_reference(net(11, 10, 1100) + layer(40, 1, 1, "mish") + layer(40, 5) + residual, 3);
}

TEST_CASE("a long chain of light layers") {
  const std::string block = layer(24, 1) + layer(24, 3, 1, "leaky", 24) + layer(16, 1, 1, "linear");
  for (int seed = 0; seed < 3; ++seed)
    check_against_reference(net(30, 120, 3) + layer(16, 3, 2) + block + block + block, seed);
}

TEST_CASE("threads and batches do not change an image's result") {
  const darknet::Model model =
      darknet::parse_model(net(60, 52, 3) + layer(16, 3) + layer(48, 3) + layer(48, 3, 2) +
                               layer(48, 3, 1, "mish", 48) + layer(20, 1),
                           "test.cfg");
  const FoldedModel folded = fold_for_inference(model, random_values(model, 0));
  std::vector<float> x = Random(0).values(model.input.values(), 0, 1);
  const std::vector<int> last = model.default_outputs();
  const std::vector<float> alone =
      forward(model, *make_cpu_backend(folded, {.threads = 1}), model.input, x, last)[0];
  x.insert(x.begin(), x.size(), 0.5f);
  const std::vector<float> both =
      forward(model, *make_cpu_backend(folded, {.threads = 5}), {2, 3, 52, 60}, x, last)[0];
  CHECK(relative_error(std::span(both).last(alone.size()), alone) == 0);
}

TEST_CASE("kernels and precisions that cannot run are refused") {
  const darknet::Model model = darknet::parse_model(net(8, 8, 3) + layer(4, 1), "test.cfg");
  const FoldedModel folded = fold_for_inference(model, random_values(model, 0));
  CHECK_THROWS_WITH_AS(make_cpu_backend(folded, {.kernels = "sse9"}),
                       doctest::Contains("portable, reference"), ArgumentError);
  CHECK_THROWS_AS(make_cpu_backend(folded, {.precision = Precision::kFp16}), DeviceError);
  CHECK_THROWS_AS(make_cpu_backend(folded, {.precision = Precision::kBf16, .kernels = "reference"}),
                  DeviceError);
  const std::vector<std::string> usable = usable_instruction_sets();
  for (const std::string& name : built_instruction_sets()) {
    if (std::ranges::count(usable, name) == 0)
      CHECK_THROWS_AS(make_cpu_backend(folded, {.kernels = name}), DeviceError);
  }
}

}  // namespace
}  // namespace duskdet::testing
