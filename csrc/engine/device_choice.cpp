#include "engine/device_choice.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "core/errors.h"

namespace duskdet {
namespace {

constexpr std::string_view kUseCpu = "pass device=\"cpu\" or --device cpu";

// The number that follows `prefix`, if that is all of `word`.
std::optional<int> number_after(std::string_view prefix, std::string_view word) {
  constexpr std::size_t kMaxDigits = 4;
  if (!word.starts_with(prefix)) return std::nullopt;
  const std::string digits(word.substr(prefix.size()));
  if (digits.empty() || digits.size() > kMaxDigits || digits.find_first_not_of("0123456789") != digits.npos)
    return std::nullopt;
  return std::stoi(digits);
}

std::string why_none_is_usable(const GpuSurvey& survey) {
  if (survey.devices.empty()) return survey.problem.substr(0, survey.problem.find_last_not_of('.') + 1);
  return text("the ", survey.devices[0].name, " is older than compute capability ",
              kMinComputeCapability / 10, '.', kMinComputeCapability % 10);
}

std::string list_of(const GpuSurvey& survey) {
  std::string list;
  for (int gpu = 0; gpu < std::ssize(survey.devices); ++gpu)
    list += text(gpu > 0 ? ", " : "", "cuda:", gpu, " (", survey.devices[gpu].name, ")");
  return list;
}

}  // namespace

DeviceChoice choose_device(std::string_view device) {
  if (device == "cpu") return {};
  const GpuSurvey survey = survey_gpus();
  return choose_device(device, survey, machine_offers_a_gpu());
}

DeviceChoice choose_device(std::string_view device, const GpuSurvey& survey, bool gpu_expected) {
  if (device == "cpu") return {};
  const std::optional<int> number = number_after("cuda:", device);
  if (device != "auto" && device != "cuda" && !number) {
    throw ArgumentError(text(R"(device must be "auto", "cpu", "cuda" or "cuda:N", not ')", device, "'."));
  }
  const std::vector<int> usable = usable_gpus(survey);
  if (usable.empty()) {
    const std::string problem = why_none_is_usable(survey);
    if (device != "auto") {
      throw DeviceError(
          text("device ", device, " cannot be used: ", problem, ". To run on the CPU, ", kUseCpu, "."));
    }
    if (!gpu_expected) return {};
    return {.warning = text("this machine has a GPU, but the CPU is used: ", problem, ". To silence this, ",
                            kUseCpu, ".")};
  }
  const int gpu = number.value_or(usable[0]);
  if (gpu >= std::ssize(survey.devices)) {
    throw DeviceError(text("there is no ", device, "; this process sees ", list_of(survey),
                           ". To run on the CPU, ", kUseCpu, "."));
  }
  return {gpu};
}

bool machine_offers_a_gpu(const std::filesystem::path& root) {
  if (const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::string list = visible;
    std::erase(list, ' ');
    if (list.empty() || list == "-1") return false;
  }
  std::error_code unreadable;
  // WSL 2 has one device file for the cards of all makers. Windows' NVIDIA driver adds the library.
  if (std::filesystem::exists(root / "dev/dxg", unreadable) &&
      std::filesystem::exists(root / "usr/lib/wsl/lib/libcuda.so.1", unreadable))
    return true;
  return std::ranges::any_of(
      std::filesystem::directory_iterator(root / "dev", unreadable),
      [](const auto& file) { return number_after("nvidia", file.path().filename().string()).has_value(); });
}

std::vector<int> usable_gpus(const GpuSurvey& survey) {
  std::vector<int> usable;
  for (int gpu = 0; gpu < std::ssize(survey.devices); ++gpu) {
    if (survey.devices[gpu].major * 10 + survey.devices[gpu].minor >= kMinComputeCapability)
      usable.push_back(gpu);
  }
  return usable;
}

Precision parse_precision(std::string_view name) {
  for (const Precision precision : {Precision::kFp32, Precision::kFp16, Precision::kBf16}) {
    if (name_of(precision) == name) return precision;
  }
  throw ArgumentError(text(
      R"(precision must be "auto", "fp32", "fp16", "bf16" or, only to detect, "int8", not ')", name, "'."));
}

PrecisionChoice choose_precision(std::string_view name, int gpu) {
  if (name == name_of(Precision::kInt8)) return {Precision::kInt8};
  if (name != "auto") return {parse_precision(name)};
  return gpu < 0 ? PrecisionChoice{} : PrecisionChoice{Precision::kFp16, OnOverflow::kRetryInFp32};
}

std::string forced_kernels(int gpu) {
  static constexpr std::array<std::string_view, 5> kOfCpus = {"reference", "portable", "neon", "avx2",
                                                              "avx512"};
  static constexpr std::array<std::string_view, 5> kOfGpus = {"own", "mma", "ampere", "turing", "cudnn"};
  const char* const variable = std::getenv("DUSKDET_KERNELS");
  const std::string forced = variable ? variable : "", family = forced.substr(0, forced.find(':'));
  const bool of_other_device =
      gpu < 0 ? std::ranges::count(kOfGpus, family) : std::ranges::count(kOfCpus, family);
  return of_other_device ? "" : forced;
}

}  // namespace duskdet
