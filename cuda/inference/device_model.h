#pragma once

#include "detection/uploader.h"
#include "device/context.h"
#include "inference/chooser.h"
#include "inference/weight_store.h"
#include "runtime/backend.h"

namespace duskdet::cuda {

// What the programs of one model on one GPU share. It is made and used within the context's Scope.
struct DeviceModel {
  DeviceModel(const Context& context, const FoldedModel& model, const BackendOptions& options);

  // For kernels to set when a result is not finite in fp16.
  DevicePointer<int> overflow_flag() const { return flags_.in<int>(context) + kResults; }

  // Both need the stream to be idle.
  void forget_overflow() { flags_.host<int>()[kResults] = 0; }
  void refuse_if_overflowed();

  const Context& context;
  const FoldedModel& folded;
  const Precision precision;
  KernelChooser chooser;

 private:
  enum Flag { kResults, kWeights, kFlagCount };
  PinnedBuffer flags_;

 public:
  WeightStore weights;
  ImageUploader uploader;
  DeviceBuffer planar;  // Holds an NCHW tensor on its way in or out.
};

}  // namespace duskdet::cuda
