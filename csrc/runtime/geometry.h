#pragma once

#include "math/resize.h"
#include "runtime/backend.h"

namespace duskdet {

// What decoding needs to know of the image that a tensor was made from.
struct ImageGeometry {
  Size fitted;           // Its size within the network's input.
  float nms_aspect = 1;  // For `suppresses`.
};

inline ImageGeometry geometry_of(const NetworkInput& source, int index, Size network,
                                 const DecodeOptions& options) {
  const auto* batch = std::get_if<ImageBatch>(&source);
  const Size size = batch ? batch->images[index].size : network;
  return {fit_image(size, network, batch && batch->letterbox).size,
          options.nms_in_pixels ? static_cast<float>(size.width) / static_cast<float>(size.height) : 1};
}

}  // namespace duskdet
