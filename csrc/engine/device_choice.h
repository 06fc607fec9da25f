// From a user's words for a device and a precision to a back end's options.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/devices.h"

namespace duskdet {

struct DeviceChoice {
  int gpu = -1;         // -1 is the CPU.
  std::string warning;  // If "auto" has passed over a GPU.
};

// `device` is "auto", "cpu", "cuda" or "cuda:N". "cpu" leaves the driver alone.
DeviceChoice choose_device(std::string_view device);

// The same for a given machine. With `gpu_expected`, to fall back to the CPU deserves a warning.
DeviceChoice choose_device(std::string_view device, const GpuSurvey& survey, bool gpu_expected);

// Whether the driver has made a GPU's device file, as it does whether or not this build can use the GPU, and
// CUDA_VISIBLE_DEVICES does not hide them all.
bool machine_offers_a_gpu(const std::filesystem::path& root = "/");

std::vector<int> usable_gpus(const GpuSurvey& survey);

// "fp32", "fp16" or "bf16".
Precision parse_precision(std::string_view name);

enum class OnOverflow { kThrow, kRetryInFp32 };

struct PrecisionChoice {
  Precision precision = Precision::kFp32;
  OnOverflow on_overflow = OnOverflow::kThrow;
};

// Besides those, it takes "int8". "auto" is fp32 on a CPU. On a GPU it is fp16, until the model
// overflows.
PrecisionChoice choose_precision(std::string_view name, int gpu);

// The family that DUSKDET_KERNELS forces. A choice among one device's kernels leaves the other device alone.
std::string forced_kernels(int gpu);

}  // namespace duskdet
