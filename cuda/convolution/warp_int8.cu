#include "convolution/quantized_epilogue.cuh"
#include "convolution/warp.cuh"

namespace duskdet::cuda {

Launch convolve_bytes_by_warps(const ConvolutionTask& task, const Tactic& tactic,
                               const PackedFilters& filters, const DeviceProperties& device) {
  return warps::launch<QuantizedWriter, Byte>(task, tactic, filters, device);
}

}  // namespace duskdet::cuda
