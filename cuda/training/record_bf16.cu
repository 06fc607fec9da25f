#include "training/kernels/record.h"
#include "training/launcher.cuh"

namespace duskdet::cuda {

void record_bf16(const Recorder& recorder, const training::Job& job) {
  Launcher<Bfloat> launcher(recorder);
  training::record_job(launcher, job);
}

}  // namespace duskdet::cuda
