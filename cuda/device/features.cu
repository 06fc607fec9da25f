#include "device/features.h"
#include "device/launch.h"
#include "device/memory.h"
#include "runtime/devices.h"

namespace duskdet::cuda {
namespace {

__global__ void report_features(DevicePointer<Features> features) {
  features[0] = {};
#if __CUDA_ARCH__ >= 800
  features->bfloat = features->async_copies = true;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  features->warpgroups = true;
#endif
}

}  // namespace

Features probe_features(const Context& context) {
  const DeviceBuffer answer(context, sizeof(Features));
  Launch(report_features, {1, 1}, answer.in<Features>(context)).enqueue(context.stream());
  Features features;
  download(context, answer.in<Features>(context), std::span(&features, 1));
  context.synchronize();
  // A card that acts as a lesser one runs its own code.
  const int capability = context.properties().capability;
  if (capability < kHopper) features.warpgroups = false;
  if (capability < kAmpere) features.bfloat = features.async_copies = false;
  return features;
}

}  // namespace duskdet::cuda

int duskdet::code_capability(int gpu) {
  const cuda::Context context(gpu);
  const cuda::Context::Scope scope(context);
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, cuda::report_features), "load a kernel");
  return attributes.ptxVersion;
}
