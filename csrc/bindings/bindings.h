#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bindings/gil.h"
#include "core/shape.h"
#include "darknet/model.h"
#include "engine/device_choice.h"

namespace duskdet::bindings {

namespace py = pybind11;

using FloatArray = py::array_t<float, py::array::c_style | py::array::forcecast>;
using Path = std::filesystem::path;
using Folders = std::vector<Path>;
using ModelPointer = std::shared_ptr<darknet::Model>;

// Messages quote paths and file contents, which need not be valid UTF-8.
py::str lenient_str(const std::string& bytes);
py::list lenient_strs(const std::vector<std::string>& messages);

inline std::span<const float> values_of(const FloatArray& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

inline std::span<float> mutable_values_of(FloatArray& array) {
  return {array.mutable_data(), static_cast<std::size_t>(array.size())};
}

Shape shape_of_nchw(const FloatArray& array);

void bind_model(py::module_& module);
void bind_graph(py::module_& module);
void bind_boxes(py::module_& module);
void bind_engine(py::module_& module);
void bind_training_config(py::module_& module);
void bind_training(py::module_& module);
void bind_files(py::module_& module);

}  // namespace duskdet::bindings
