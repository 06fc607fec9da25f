// What tools ask of a model without running it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "darknet/model.h"

namespace duskdet::darknet {

// The largest count among the heads; 0 without heads.
int class_count(const Model& model);

// For one image of this size.
std::vector<Shape> layer_shapes(const Model& model, Size size);
std::vector<std::int64_t> layer_flops(const Model& model, Size size);

// Darknet's `partial`: the first `layers` layers of a weights file, as a backbone that has seen no image.
void write_partial_weights(const Model& model, const std::filesystem::path& source,
                           const std::filesystem::path& target, int layers);

}  // namespace duskdet::darknet
