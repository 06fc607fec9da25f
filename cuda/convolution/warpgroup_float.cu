#include "convolution/warpgroup.cuh"

namespace duskdet::cuda {

Launch convolve_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const DeviceProperties& device) {
  const WarpgroupPlan plan = plan_warpgroups(task, tactic, filters.layout, device).value();
  return with_16_bit_type(task.type(), [&]<class T>(T) {
    return warpgroups::launch<FloatWriter, T>(task, tactic, plan, filters, Epilogue(task), device);
  });
}

}  // namespace duskdet::cuda
