// Linked in place of the CUDA back end when the build has GPU=OFF.
#include "core/errors.h"
#include "runtime/devices.h"
#include "training/device.h"

namespace duskdet {

GpuBuild gpu_build() { return {}; }

GpuSurvey survey_gpus() {
  return {.problem =
              "this build of duskdet has no GPU support. Put nvcc on the PATH and reinstall it with "
              "`-C cmake.define.GPU=ON` (for the C library, `-DGPU=ON`)"};
}

[[noreturn]] static void refuse() {
  throw DeviceError(text("cannot use a GPU: ", survey_gpus().problem, ", or choose the device `cpu`."));
}

int code_capability(int) { refuse(); }
std::unique_ptr<Backend> make_gpu_backend(FoldedModel, const BackendOptions&) { refuse(); }
std::unique_ptr<training::Device> training::make_gpu_device(const BackendOptions&, const ProcessGroup&) {
  refuse();
}
std::string training::make_nccl_id(std::span<const std::filesystem::path>) { refuse(); }

}  // namespace duskdet
