// One training pass outside any run, with all that it computed. The gradient checks are built on it.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "darknet/model.h"
#include "training/session.h"

namespace duskdet::training {

// Both axes of a convolution's window: more than a cfg can say.
struct FilterGeometry {
  int height, width;
  int pad_top, pad_bottom, pad_left, pad_right;
};

// The model with other filters in the convolutions of some layers. Their strides stay.
darknet::Model with_filters(darknet::Model model, const std::map<int, FilterGeometry>& by_layer);

struct TracedBatch {
  Shape shape;
  std::span<const float> images;  // NCHW
  std::span<const Truths> truths;
  std::span<const float> last_gradient;  // For a model without heads.
  std::int64_t images_seen = 0;
};

// `parameters` are in the order of a weights file.
Trace trace_pass(const darknet::Model& model, std::span<const float> parameters, const TracedBatch& batch,
                 const BackendOptions& options);

}  // namespace duskdet::training
