// The engine's policies, on a back end that only notes what it is asked.
#include <doctest.h>

#include <cstdlib>
#include <fstream>
#include <type_traits>

#include "core/errors.h"
#include "core/tensor.h"
#include "engine/engine.h"
#include "random_model.h"
#include "training/address.h"

namespace duskdet::testing {
namespace {

// The two memories are different types.
static_assert(!std::is_constructible_v<DevicePointer<float>, float*>);
static_assert(!std::is_constructible_v<float*, DevicePointer<float>>);
static_assert(!std::is_convertible_v<HostView<float>, TensorView<DevicePointer<float>>>);
static_assert(!std::is_convertible_v<TensorView<DevicePointer<float>>, HostView<const float>>);
static_assert(std::is_convertible_v<HostView<float>, HostView<const float>>);
static_assert(!std::is_constructible_v<training::Address, float*>);
static_assert(!std::is_constructible_v<float*, training::Address>);
static_assert(!std::is_convertible_v<training::Tensor, HostView<float>>);

TEST_CASE("an address in training knows its memory and its device") {
  using training::MemorySpace;
  const MemorySpace host(MemorySpace::Kind::kHost), gpu(MemorySpace::Kind::kGpu),
      other_gpu(MemorySpace::Kind::kGpu);
  float values[2] = {};
  const training::Address on_host(host, values), on_gpu(gpu, DevicePointer<std::byte>::at(256));
  CHECK((on_host + sizeof(float)).on_host<float>() == &values[1]);
  CHECK((on_gpu + 4).in(gpu).on_gpu().address() == 260);
  CHECK_THROWS_AS(on_host.on_gpu(), DeviceError);
  CHECK_THROWS_AS((on_gpu + 4).on_host(), DeviceError);
  CHECK_THROWS_AS(on_gpu.in(other_gpu), DeviceError);
  CHECK_THROWS_AS(training::Address(gpu, values), DeviceError);
}

struct Script {
  int max_batch = limits::kBatch;  // Memory holds no more.
  bool overflows = false;
  std::vector<int> batches;
};

// Finds one box in each image, whose class is the image's width.
class ScriptedProgram final : public Program {
 public:
  explicit ScriptedProgram(Script& script) : script_(script), overflows_(script.overflows) {}

  std::vector<Detections> detect(const NetworkInput& source, const DecodeOptions&) override {
    if (overflows_) throw NumericError("layer 0 overflows fp16");
    std::vector<Detections> found;
    for (const Image& image : std::get<ImageBatch>(source).images)
      found.push_back({{.class_id = image.size.width}});
    script_.batches.push_back(static_cast<int>(found.size()));
    return found;
  }
  void forward(std::span<const float>, std::span<const std::span<float>>) override {}
  Profile profile(int) override { return {}; }
  std::size_t bytes() const override { return 0; }

 private:
  Script& script_;
  bool overflows_;
};

class ScriptedBackend final : public Backend {
 public:
  explicit ScriptedBackend(Script& script) : script_(script) {}

  std::unique_ptr<Program> compile(Shape input, std::span<const ValueId>) override {
    if (input.n > script_.max_batch) throw OutOfMemory("out of memory");
    return std::make_unique<ScriptedProgram>(script_);
  }
  void switch_to_fp32() override { script_.overflows = false; }
  std::string description() const override { return "scripted"; }

 private:
  Script& script_;
};

Engine make_engine(Script& script, int gpu, std::string_view precision = "auto") {
  const auto model = std::make_shared<const darknet::Model>(darknet::parse_model(
      "[net]\nwidth=8\nheight=8\nchannels=6\n[activation]\n[yolo]\nclasses=1\nanchors=1,1\n", "test.cfg"));
  const PrecisionChoice choice = choose_precision(precision, gpu);
  return {model, std::make_unique<ScriptedBackend>(script), {gpu, choice.precision, 16}, choice.on_overflow};
}

void detect_in_order(Engine& engine, int count) {
  std::vector<Image> images;
  for (int i = 0; i < count; ++i) images.push_back({.size = {2 + i, 1}});
  const std::vector<Detections> found = engine.detect_images({images}, {8, 8}, {});
  REQUIRE(std::ssize(found) == count);
  for (int i = 0; i < count; ++i) CHECK(found[i][0].class_id == 2 + i);
}

TEST_CASE("a CPU cuts the last batch into powers of two, and a GPU fills it up") {
  Script on_cpu, on_gpu;
  Engine cpu = make_engine(on_cpu, -1), gpu = make_engine(on_gpu, 0);
  detect_in_order(cpu, 19);
  detect_in_order(gpu, 43);
  detect_in_order(gpu, 0);
  CHECK(on_cpu.batches == std::vector{8, 8, 2, 1});
  CHECK(on_gpu.batches == std::vector{32, 16});
  CHECK(gpu.batch_size({1280, 1280}) == 8);
  CHECK(gpu.batch_size({8000, 8000}) == 1);
}

TEST_CASE("two cores batch only small inputs") {
  const BatchPolicy policy(false, 2);
  CHECK(policy.full_size({416, 416}) == 1);
  CHECK(policy.full_size({224, 224}) == 4);
  CHECK(policy.full_size({32, 32}) == 8);
}

TEST_CASE("a batch that does not fit in memory is halved") {
  Script script{.max_batch = 3};
  Engine engine = make_engine(script, 0);
  detect_in_order(engine, 5);
  CHECK(script.batches == std::vector{2, 2, 1});
  CHECK(engine.batch_size({8, 8}) == 2);
  Script full{.max_batch = 0};
  Engine starved = make_engine(full, 0);
  CHECK_THROWS_AS(detect_in_order(starved, 5), LimitError);
}

TEST_CASE("the precision auto switches to fp32 after an overflow, and a chosen one does not") {
  Script script{.overflows = true};
  Engine chosen = make_engine(script, 0, "fp16"), automatic = make_engine(script, 0);
  CHECK_THROWS_AS(detect_in_order(chosen, 1), NumericError);
  CHECK(automatic.precision() == Precision::kFp16);
  detect_in_order(automatic, 3);
  CHECK(automatic.precision() == Precision::kFp32);
  CHECK(automatic.take_overflow().value_or("") == "layer 0 overflows fp16");
  CHECK_FALSE(automatic.take_overflow().has_value());
  CHECK(choose_precision("auto", -1).precision == Precision::kFp32);
}

TEST_CASE("a card that is too old is passed over for the next, or for the CPU with a warning") {
  GpuSurvey survey{{{"GTX 1080", 6, 1}}};
  const DeviceChoice choice = choose_device("auto", survey, true);
  CHECK(choice.gpu == -1);
  CHECK(choice.warning.find("GTX 1080 is older than compute capability 7.5") != std::string::npos);
  CHECK(choose_device("auto", survey, false).warning.empty());
  CHECK_THROWS_AS(choose_device("cuda", survey, true), DeviceError);
  survey.devices.push_back({"T4", 7, 5});
  CHECK(choose_device("auto", survey, true).gpu == 1);
  CHECK(choose_device("cuda:1", survey, true).gpu == 1);
  CHECK(choose_device("cpu", survey, true).gpu == -1);
  CHECK_THROWS_WITH_AS(choose_device("cuda:2", survey, true), doctest::Contains("cuda:1 (T4)"), DeviceError);
  for (const char* wrong : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"})
    CHECK_THROWS_AS(choose_device(wrong, survey, true), ArgumentError);
}

TEST_CASE("a GPU is expected where its device file is, unless it was hidden on purpose") {
  const TemporaryFile name;
  const std::filesystem::path root = name.path().string() + "-root";
  const auto offers_with = [&](const std::filesystem::path& file) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file).put(0);
    return machine_offers_a_gpu(root);
  };
  unsetenv("CUDA_VISIBLE_DEVICES");
  CHECK_FALSE(machine_offers_a_gpu(root));
  CHECK_FALSE(offers_with("dev/nvidiactl"));
  SUBCASE("on Linux") { CHECK(offers_with("dev/nvidia0")); }
  SUBCASE("in WSL 2") {
    CHECK_FALSE(offers_with("dev/dxg"));
    CHECK(offers_with("usr/lib/wsl/lib/libcuda.so.1"));
  }
  setenv("CUDA_VISIBLE_DEVICES", "-1", true);
  CHECK_FALSE(machine_offers_a_gpu(root));
  std::filesystem::remove_all(root);
}

TEST_CASE("weights in memory must be those of the network") {
  const darknet::Model model = darknet::parse_model(random_cfg(1), "one.cfg");
  ParameterValues values = random_values(model, 0);
  values.back().push_back(0);
  CHECK_THROWS_AS(fold_for_inference(model, values), WeightsError);
}

}  // namespace
}  // namespace duskdet::testing
