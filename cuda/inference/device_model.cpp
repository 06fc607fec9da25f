#include "inference/device_model.h"

#include <algorithm>
#include <utility>

namespace duskdet::cuda {

DeviceModel::DeviceModel(const Context& gpu_context, const FoldedModel& model, const BackendOptions& options)
    : context(gpu_context),
      folded(model),
      precision(options.precision),
      chooser(context, options),
      flags_(context, kFlagCount * sizeof(int)),
      weights(context, folded, flags_.in<int>(context) + kWeights),
      uploader(context, options) {
  std::ranges::fill(flags_.host<int>(), 0);
}

void DeviceModel::refuse_if_overflowed() {
  const std::span<int> flags = flags_.host<int>();
  if (flags[kWeights]) refuse_overflow(Overflow::kWeight);
  if (std::exchange(flags[kResults], 0)) refuse_overflow(Overflow::kResult);
}

}  // namespace duskdet::cuda
