// What a check of a training set-up needs to know, at no cost of building a trainer.
#include "training/config/read_config.h"

#include <utility>

#include "bindings/bindings.h"
#include "darknet/weights.h"

namespace duskdet::bindings {
namespace {

using namespace pybind11::literals;
using darknet::Model;

std::pair<int, std::int64_t> inspect_weights(const Model& model, const Path& path) {
  const darknet::Weights weights = darknet::read_leading_weights(model, path);
  return {weights.layers, weights.seen};
}

}  // namespace

void bind_training_config(py::module_& module) {
  py::class_<TrainingConfig>(module, "TrainingConfig")
      .def(py::init(&darknet::read_training_config), "model"_a)
      .def_readonly("batch", &TrainingConfig::batch)
      .def_property_readonly("warnings",
                             [](const TrainingConfig& config) { return lenient_strs(config.warnings); })
      .def_property_readonly("max_batches",
                             [](const TrainingConfig& config) { return config.schedule.max_batches; })
      .def_property_readonly("burn_in", [](const TrainingConfig& config) { return config.schedule.burn_in; })
      .def_property_readonly(
          "is_affine", [](const TrainingConfig& config) { return config.augmentation.affine.has_value(); })
      .def_property_readonly("size_range",
                             [](const TrainingConfig& config) { return config.augmentation.size_range; })
      .def_property_readonly("max_boxes",
                             [](const TrainingConfig& config) { return config.augmentation.max_boxes; });
  module.def("inspect_weights", inspect_weights, "model"_a, "path"_a, ReleaseGil());
}

}  // namespace duskdet::bindings
