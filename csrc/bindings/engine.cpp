// Inference. Every call that computes releases the GIL.
#include "engine/engine.h"

#include <algorithm>
#include <variant>

#include "bindings/bindings.h"
#include "bindings/boxes.h"
#include "bindings/images.h"
#include "core/errors.h"
#include "darknet/weights.h"
#include "engine/resize.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

using Calibration = std::vector<LayerCalibration>;
using WeightsSource = std::variant<Path, std::shared_ptr<darknet::Weights>>;

std::unique_ptr<Engine> make_engine(ModelPointer model, const WeightsSource& weights, int gpu,
                                    const std::string& precision, int threads, std::string kernels, bool tune,
                                    const Path& cache_folder, const Folders& library_folders,
                                    const Calibration& calibration, bool strict_int8) {
  const PrecisionChoice choice = choose_precision(precision, gpu);
  const BackendOptions options{gpu,  choice.precision, threads,         std::move(kernels),
                               tune, cache_folder,     library_folders, strict_int8};
  const WithoutGil released;
  const auto* path = std::get_if<Path>(&weights);
  FoldedModel folded =
      path ? load_for_inference(*model, *path) : fold_for_inference(*model, std::get<1>(weights)->values);
  if (choice.precision == Precision::kInt8) apply_calibration(folded, *model, calibration);
  return std::make_unique<Engine>(model, std::move(folded), options, choice.on_overflow);
}

// Fills `arrays`, or else new ones.
std::vector<FloatArray> forward(Engine& engine, const FloatArray& x, const std::vector<int>& layers,
                                std::vector<FloatArray> arrays) {
  const Shape input = shape_of_nchw(x);
  std::vector<std::span<float>> outputs;
  for (const Shape shape : engine.output_shapes(input, layers)) {
    if (arrays.size() == outputs.size())
      arrays.emplace_back(std::vector<py::ssize_t>{shape.n, shape.c, shape.h, shape.w});
    FloatArray& array = arrays[outputs.size()];
    if (array.size() != shape.values()) throw ArgumentError("an array of `into` has the wrong size.");
    outputs.emplace_back(array.mutable_data(), array.size());
  }
  const WithoutGil released;
  engine.forward(input, values_of(x), layers, outputs);
  return arrays;
}

NmsRule nms_rule(const Engine& engine, bool plain_iou) { return plain_iou ? NmsRule{} : engine.model().nms; }

py::list boxes(Engine& engine, const FloatArray& x, float threshold, float nms, bool plain_iou,
               bool nms_across_classes) {
  const Shape input = shape_of_nchw(x);
  const DecodeOptions options{threshold, nms, nms_rule(engine, plain_iou), false, nms_across_classes};
  return rows_of(without_gil([&] { return engine.detect(input, values_of(x), options); }));
}

py::list detect(Engine& engine, py::handle objects, int width, int height, bool letterbox, bool bgr,
                float threshold, float nms, bool plain_iou, bool nms_in_pixels, bool nms_across_classes) {
  const BorrowedImages borrowed = borrow_images(objects, engine);
  const DecodeOptions options{threshold, nms, nms_rule(engine, plain_iou), nms_in_pixels, nms_across_classes};
  return rows_of(without_gil(
      [&] { return engine.detect_images({borrowed.images, letterbox, bgr}, {width, height}, options); }));
}

FloatArray resize(const FloatArray& planes, int width, int height, bool letterbox) {
  if (planes.ndim() != 3 || planes.size() == 0 || std::min(width, height) < 1) {
    throw ArgumentError("resizing needs a non-empty (channels, height, width) array and a positive size.");
  }
  FloatArray resized(std::vector<py::ssize_t>{planes.shape(0), height, width});
  resize_planes(values_of(planes), {static_cast<int>(planes.shape(2)), static_cast<int>(planes.shape(1))},
                mutable_values_of(resized), {width, height}, letterbox);
  return resized;
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<darknet::Weights, std::shared_ptr<darknet::Weights>>(module, "Weights");
  py::class_<LayerCalibration>(module, "LayerCalibration")
      .def(py::init<int, float, float, std::vector<float>, std::vector<float>, bool>(), "layer"_a, "low"_a,
           "high"_a, "means"_a, "factors"_a, "in_float"_a);
  py::class_<KernelProfile>(module, "KernelProfile")
      .def_readonly("kernel", &KernelProfile::kernel)
      .def_readonly("layers", &KernelProfile::layers)
      .def_readonly("seconds", &KernelProfile::seconds)
      .def_readonly("flops", &KernelProfile::flops)
      .def_readonly("bytes", &KernelProfile::bytes);
  py::class_<Profile>(module, "Profile")
      .def_readonly("seconds", &Profile::seconds)
      .def_readonly("steps", &Profile::steps)
      .def_readonly("arena_bytes", &Profile::arena_bytes)
      .def_readonly("weight_bytes", &Profile::weight_bytes);

  py::class_<Engine>(module, "Engine")
      .def(py::init(&make_engine), "model"_a.none(false), "weights"_a.none(false), py::kw_only(),
           "gpu"_a = -1, "precision"_a = "fp32", "threads"_a = 0, "kernels"_a = "", "tune"_a = false,
           "cache_folder"_a = "", "library_folders"_a = Folders(), "calibration"_a = Calibration(),
           "strict_int8"_a = false)
      .def_property_readonly("description", py::cpp_function(&Engine::description, ReleaseGil()))
      .def_property_readonly("precision", [](const Engine& engine) { return name_of(engine.precision()); })
      .def("take_overflow", &Engine::take_overflow)
      .def(
          "batch_size",
          [](const Engine& engine, int width, int height) { return engine.batch_size({width, height}); },
          "width"_a, "height"_a)
      .def_property_readonly("cached_programs", py::cpp_function(&Engine::cached_programs, ReleaseGil()))
      .def("forward", forward, "x"_a, "layers"_a, "into"_a.noconvert() = py::list())
      .def("boxes", boxes, "x"_a, py::kw_only(), "threshold"_a, "nms"_a, "plain_iou"_a = false,
           "nms_across_classes"_a = false)
      .def("detect", detect, "images"_a, py::kw_only(), "width"_a, "height"_a, "letterbox"_a, "bgr"_a,
           "threshold"_a, "nms"_a, "plain_iou"_a = false, "nms_in_pixels"_a = false,
           "nms_across_classes"_a = false)
      .def(
          "profile",
          [](Engine& engine, int batch, int width, int height, int repeats) {
            return engine.profile({batch, engine.model().input.c, height, width}, repeats);
          },
          "batch"_a, "width"_a, "height"_a, "repeats"_a, ReleaseGil());

  module.def("resize", resize, "planes"_a, "width"_a, "height"_a, "letterbox"_a);
  module.def(
      "rows_read",
      [](std::pair<int, int> image, std::pair<int, int> network, bool letterbox) {
        return rows_read({image.first, image.second}, {network.first, network.second}, letterbox);
      },
      "image"_a, "network"_a, "letterbox"_a);
}

}  // namespace duskdet::bindings
