#include "convolution/quantized_epilogue.cuh"
#include "convolution/warpgroup.cuh"

namespace duskdet::cuda {

Launch convolve_bytes_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic,
                                    const PackedFilters& filters, const DeviceProperties& device) {
  const WarpgroupPlan plan = plan_warpgroups(task, tactic, filters.layout, device).value();
  return warpgroups::launch<QuantizedWriter, Byte>(task, tactic, plan, filters, QuantizedEpilogue(task),
                                                   device);
}

}  // namespace duskdet::cuda
