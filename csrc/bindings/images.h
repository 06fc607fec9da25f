#pragma once

#include <vector>

#include "bindings/bindings.h"
#include "engine/engine.h"

namespace duskdet::bindings {

// Images in the memory of Python objects, valid as long as `owners` are.
struct BorrowedImages {
  std::vector<Image> images;
  std::vector<py::object> owners;
};

// Takes a list of NumPy arrays or, for an engine on a GPU, of anything on that GPU that speaks DLPack. In
// place of the list there may be one such array on the GPU, with the images along its first axis. Copies
// nothing.
BorrowedImages borrow_images(py::handle objects, const Engine& engine);

}  // namespace duskdet::bindings
