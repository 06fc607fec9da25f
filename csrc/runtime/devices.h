// The devices that a build can use. The build's flags choose which files define these functions: a real back
// end, or one that explains its absence. No other code knows the flags.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace duskdet {

std::unique_ptr<Backend> make_cpu_backend(FoldedModel model, const BackendOptions& options);
std::unique_ptr<Backend> make_gpu_backend(FoldedModel model, const BackendOptions& options);

// Names of the instruction sets that the CPU kernels were compiled for, best first.
std::vector<std::string> built_instruction_sets();
std::vector<std::string> usable_instruction_sets();

struct GpuBuild {
  bool gpu = false, cudnn = false;
  std::string cuda_version, cudnn_version;
  std::vector<int> architectures;  // Compute capabilities, such as 75.
};
GpuBuild gpu_build();

inline constexpr int kMinComputeCapability = 75;

struct Gpu {
  std::string name;
  int major = 0, minor = 0;
  std::size_t memory_bytes = 0;
};

struct GpuSurvey {
  std::vector<Gpu> devices;
  std::string problem;  // Why there are none.
};
GpuSurvey survey_gpus();

// The compute capability of the code that the build has for this card, such as 80 on a card of 8.6. It, and
// not the card's own, decides what the kernels can do. This opens the card.
int code_capability(int gpu);

}  // namespace duskdet
