#include "training/kernels/record.h"
#include "training/launcher.cuh"

namespace duskdet::cuda {

void record_fp32(const Recorder& recorder, const training::Job& job) {
  Launcher<float> launcher(recorder);
  training::record_job(launcher, job);
}

}  // namespace duskdet::cuda
