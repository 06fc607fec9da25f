#include "convolution/warp.cuh"

namespace duskdet::cuda {

Launch convolve_by_warps(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                         const DeviceProperties& device) {
  return with_16_bit_type(
      task.type(), [&]<class T>(T) { return warps::launch<FloatWriter, T>(task, tactic, filters, device); });
}

}  // namespace duskdet::cuda
