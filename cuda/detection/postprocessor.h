#pragma once

#include <optional>
#include <span>
#include <vector>

#include "detection/kernels.h"
#include "detection/uploader.h"
#include "device/memory.h"

namespace duskdet::cuda {

// The host's side of a program's detection kernels: their request, their lists and their answer.
class Postprocessor {
 public:
  // `inputs` are the tensors that feed `heads`.
  Postprocessor(const Context& context, Shape input, std::span<const Head> heads,
                std::span<const Tensor> inputs);

  const DetectionRequest& request() const { return request_; }
  std::span<const HeadJob> heads() const { return heads_; }
  std::size_t bytes() const { return lists_.bytes() + results_.bytes(); }

  // Brings the request to the device, before any other kernel reads it.
  Launch fetch() const;

  // Queues the images, if any, and writes the request.
  void submit(const NetworkInput& source, const DecodeOptions& options, ImageUploader& uploader);

  // Once the kernels have ended. Empty if the lists were too short: they will be long enough on the next
  // `submit`.
  std::optional<std::vector<Detections>> collect();

 private:
  void grow_lists();

  const Context& context_;
  Shape input_;
  std::vector<HeadJob> heads_;
  DeviceBuffer anchors_;
  PinnedBuffer host_request_, response_, results_;
  DeviceBuffer device_request_, lists_;  // `device_request_` is the GPU's copy of `host_request_`.
  DetectionRequest request_{};
  int capacity_ = 0, wanted_capacity_;
};

}  // namespace duskdet::cuda
