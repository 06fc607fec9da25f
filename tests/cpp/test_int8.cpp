// The passes of int8, and its tuned kernels against the plain ones.
#include <doctest.h>

#include "compare.h"
#include "cpu/kernels.h"
#include "networks.h"
#include "random_model.h"
#include "runtime/devices.h"

namespace duskdet::testing {
namespace {

const std::string kResidual = "[shortcut]\nfrom=-2\n", kPool = "[maxpool]\nsize=2\nstride=2\n";

// The ranges are a guess, so some values are clipped. With `mixed`, some layers have factors or stay in
// float.
std::vector<LayerCalibration> random_calibration(const darknet::Model& model, Random& random, bool mixed) {
  const std::vector<Shape> shapes = model.shapes(model.input);
  std::vector<LayerCalibration> layers;
  for (int i = 0; i < std::ssize(model.layers); ++i) {
    if (model.section(i).name != "convolutional") continue;
    const int channels = shapes[i == 0 ? 0 : model.layers[i - 1].output].c;
    layers.push_back({i, random.uniform(-2, 0), random.uniform(1, 3), random.values(channels, 0, 1)});
    if (mixed && random.one_in(5)) layers.back().factors = random.values(channels, 0.5f, 2);
    layers.back().in_float = mixed && random.one_in(6);
  }
  return layers;
}

FoldedModel quantized(const darknet::Model& model, std::span<const LayerCalibration> calibration) {
  FoldedModel folded = fold_for_inference(model, random_values(model, 0));
  apply_calibration(folded, model, calibration);
  return folded;
}

std::vector<BackendOptions> tuned_backends(int threads) {
  std::vector<BackendOptions> backends{{.kernels = "portable", .emulate_amx = true}};
  for (const std::string& name : usable_instruction_sets()) backends.push_back({.kernels = name});
  if (cpu::amx_kernels()) backends.push_back({});
  for (BackendOptions& options : backends) {
    options.precision = Precision::kInt8;
    options.threads = threads;
    options.strict_int8 = true;
  }
  return backends;
}

// The sums are exact. But where floats differ in their last bit, a value may round the other way, and that
// spreads. It depends on the input, which a fault in a kernel does not, so one input of several must agree.
void check_against_reference(const std::string& cfg, std::uint32_t seed, bool mixed = false) {
  constexpr int kInputs = 6;
  constexpr float kTolerance = 1e-4f;
  CAPTURE(cfg);
  Random random(seed);
  const darknet::Model model = darknet::parse_model(cfg, "random.cfg");
  const FoldedModel folded = quantized(model, random_calibration(model, random, mixed));
  Shape input = model.input;
  input.n = random.pick({1, 1, 2, 3});
  const std::vector<int> last{static_cast<int>(model.layers.size()) - 1};
  const auto reference =
      make_cpu_backend(folded, {.precision = Precision::kInt8, .threads = 1, .kernels = "reference"});
  for (const BackendOptions& options : tuned_backends(random.between(1, 3))) {
    const auto backend = make_cpu_backend(folded, options);
    INFO(backend->description(), options.emulate_amx ? ", AMX emulated" : "", ", batch ", input.n, ", seed ",
         seed);
    float error = INFINITY;
    for (int i = 0; i < kInputs && error > kTolerance; ++i) {
      const std::vector<float> x = random.values(input.values(), 0, 1);
      error = relative_error(forward(model, *backend, input, x, last)[0],
                             forward(model, *reference, input, x, last)[0], 1);
    }
    REQUIRE(error <= kTolerance);
  }
}

// A letter for the input of each convolution: b for bytes, f for floats.
std::string input_types(const darknet::Model& model, std::span<const LayerCalibration> calibration,
                        std::vector<int> outputs) {
  const FoldedModel folded = quantized(model, calibration);
  Schedule schedule = select_for_inference(folded.graph, model.input, values_of_layers(model, outputs));
  fuse_epilogues(schedule);
  assign_8_bit_types(schedule, folded.quantized);
  std::string letters;
  for (const Node& node : schedule.nodes) {
    if (std::holds_alternative<Convolution>(node.op))
      letters += schedule.types[node.inputs[0]].element == ElementType::kUint8 ? 'b' : 'f';
  }
  return letters;
}

TEST_CASE("random networks in int8") {
  for (int seed = 0; seed < network_count(); ++seed)
    check_against_reference(random_cfg(seed), seed, seed % 2);
}

TEST_CASE("int8 at every width of a panel and every length of a quad") {
  for (int i = 0; i < 8; ++i) {
    check_against_reference(
        net(5 + i, 9 - i, 1 + i) + layer(3 + 13 * i, 3, 1 + i % 2) + layer(9 + 9 * i, 1) + layer(5, 3), i);
  }
}

TEST_CASE("each epilogue of int8, from and to both types") {
  for (const std::string& next : {std::string(), layer(7, 1)}) {
    for (const char* activation : {"leaky", "mish", "tanh"}) {
      const std::string start = net(10, 8, 3) + layer(20, 3), block = layer(20, 3, 1, activation);
      check_against_reference(start + block + kPool + next, 1);
      check_against_reference(start + layer(20, 1, 1, activation) + kPool + next, 2);
      check_against_reference(start + block + kResidual + next, 3);
      check_against_reference(start + block + kResidual + text("activation=", activation, "\n") + next, 4);
    }
  }
}

TEST_CASE("bytes pass through routes, pools and upsampling") {
  const std::string half = "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n";
  for (const int filters : {10, 32}) {
    check_against_reference(net(10, 8, 3) + layer(filters, 3) + half + layer(filters, 3, 2) +
                                "[upsample]\nstride=2\n" +
                                "[maxpool]\nsize=5\nstride=1\n[route]\nlayers=-1,-2,0\n" + layer(9, 3),
                            filters);
  }
}

TEST_CASE("int8 layers that are cut into several blocks") {
  check_against_reference(net(122, 94, 3) + layer(16, 3) + kPool + layer(40, 3, 2), 1);
  check_against_reference(net(13, 11, 300) + layer(150, 3) + layer(70, 1), 2);
}

TEST_CASE("in int8, a first layer joins the float chain that follows it") {
  const darknet::Model model = darknet::parse_model(
      net(64, 64, 3) + layer(16, 3, 2) + layer(16, 1) + layer(16, 3, 1, "leaky", 16), "test.cfg");
  Random random(0);
  const auto backend = make_cpu_backend(
      quantized(model, random_calibration(model, random, false)),
      {.precision = Precision::kInt8, .threads = 1, .kernels = "portable", .emulate_amx = true});
  const Profile profile = backend->compile(model.input, values_of_layers(model, std::vector{2}))->profile(1);
  REQUIRE(profile.steps.size() == 1);
  CHECK(profile.steps[0].kernel == "Direct + Pointwise + Depthwise");
}

TEST_CASE("in int8 on AMX, float layers run in bf16 or in a chain") {
  const darknet::Model model = darknet::parse_model(
      net(9, 9, 3) + layer(16, 3) + layer(16, 3) + layer(16, 3) + "[route]\nlayers=0,2\n" + layer(16, 3) +
          layer(16, 1) + layer(16, 3, 1, "leaky", 16),
      "test.cfg");
  Random random(0);
  std::vector<LayerCalibration> calibration = random_calibration(model, random, false);
  calibration[1].in_float = true;
  const auto backend = make_cpu_backend(
      quantized(model, calibration),
      {.precision = Precision::kInt8, .threads = 1, .kernels = "portable", .emulate_amx = true});
  const std::vector last{6};
  std::string kernels;
  for (const KernelProfile& step :
       backend->compile(model.input, values_of_layers(model, last))->profile(1).steps)
    kernels += step.kernel + ", ";
  CHECK(kernels == "Int8Tiles, Bf16Tiles, Int8Tiles, Int8Tiles, Pointwise + Depthwise, ");

  // bf16 makes some values round the other way, each by a 255th of its range.
  calibration[4].in_float = calibration[5].in_float = true;
  const auto reference = make_cpu_backend(quantized(model, calibration), {.kernels = "reference"});
  const std::vector<float> x = random.values(model.input.values(), 0, 1);
  CHECK(relative_error(forward(model, *backend, model.input, x, last)[0],
                       forward(model, *reference, model.input, x, last)[0], 1) < 0.02f);
}

TEST_CASE("a value is stored in bytes only between quantised convolutions") {
  const darknet::Model model = darknet::parse_model(net(8, 8, 3) + layer(4, 3) + kPool + layer(4, 3) +
                                                        kResidual + layer(4, 1) + "[avgpool]\n" + layer(4, 1),
                                                    "test.cfg");
  Random random(0);
  std::vector<LayerCalibration> calibration = random_calibration(model, random, false);
  CHECK(input_types(model, calibration, {6}) == "fbbf");
  CHECK(input_types(model, calibration, {0, 6}) == "ffbf");
  calibration[2].factors = {1, 2, 3, 4};
  CHECK(input_types(model, calibration, {6}) == "fbff");
  calibration[0].in_float = true;
  CHECK(input_types(model, calibration, {6}) == "ffff");
}

TEST_CASE("the readers of joined values share the range that covers them all") {
  const darknet::Model model = darknet::parse_model(
      net(8, 8, 1) + layer(1, 1) + layer(1, 1) + "[route]\nlayers=0,1\n" + layer(1, 1), "test.cfg");
  const std::vector<LayerCalibration> calibration{{0, 0, 1, {0}}, {1, -51, 10, {0}}, {3, -1, 204, {0, 0}}};
  const std::vector<QuantizedFilters> filters = quantized(model, calibration).quantized;
  CHECK(filters[0].input == ValueType{ElementType::kUint8, 1.f / 255, 0});
  CHECK(filters[1].input == ValueType{ElementType::kUint8, 1, 51});
  CHECK(filters[2].input == filters[1].input);
}

TEST_CASE("the corrected bias keeps a filter's answer to the mean input") {
  const darknet::Model model = darknet::parse_model(net(1, 1, 3) + layer(5, 1, 1, "linear"), "test.cfg");
  // With the factors these lie on steps of the range, so only the weights are rounded.
  const std::vector<float> means{10, 100, 30};
  const std::vector<LayerCalibration> calibration{{0, 0, 255, means, {4, 1, 2}}};
  const auto output = [&](std::span<const LayerCalibration> layers, std::span<const float> x) {
    return forward(model, *make_cpu_backend(quantized(model, layers), {.kernels = "reference"}), model.input,
                   x, std::vector{0})[0];
  };
  CHECK(relative_error(output(calibration, means), output({}, means)) < 1e-6f);
  const std::vector<float> other{60, 0, 0};
  CHECK(relative_error(output(calibration, other), output({}, other)) > 1e-4f);
}

}  // namespace
}  // namespace duskdet::testing
