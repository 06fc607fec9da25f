#pragma once

#include "bindings/bindings.h"
#include "runtime/backend.h"

namespace duskdet::bindings {

// A structured array for each image.
py::list rows_of(const std::vector<Detections>& found);

}  // namespace duskdet::bindings
