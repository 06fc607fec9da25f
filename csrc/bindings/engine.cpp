// Inference. Every call that computes releases the GIL.
#include "engine/engine.h"

#include <algorithm>
#include <cmath>

#include "bindings/bindings.h"
#include "bindings/images.h"
#include "core/errors.h"
#include "engine/resize.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

// A Detection, flattened for NumPy.
struct Row {
  float x, y, w, h, score, objectness;
  std::int32_t class_id, slot;
};

std::unique_ptr<Engine> make_engine(ModelPointer model, const std::string& weights_path, int gpu,
                                    const std::string& precision, int threads, std::string kernels, bool tune,
                                    const std::string& cache_folder,
                                    const std::vector<std::string>& library_folders) {
  const BackendOptions options{gpu,
                               parse_precision(precision),
                               threads,
                               std::move(kernels),
                               tune,
                               cache_folder,
                               {library_folders.begin(), library_folders.end()}};
  const py::gil_scoped_release released;
  return std::make_unique<Engine>(model, load_for_inference(*model, weights_path), options);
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
  const py::gil_scoped_release released;
  engine.forward(input, values_of(x), layers, outputs);
  return arrays;
}

py::list find_boxes(Engine& engine, Shape input, const NetworkInput& source, DecodeOptions options,
                    bool plain_iou) {
  if (!plain_iou) options.nms = engine.model().nms;
  std::vector<Detections> found;
  if (input.n > 0) {
    const py::gil_scoped_release released;
    found = engine.detect(input, source, options);
  }
  py::list arrays;
  for (const Detections& detections : found) {
    py::array_t<Row> rows(std::ssize(detections));
    std::ranges::transform(detections, rows.mutable_data(), [](const Detection& d) {
      return Row{d.box.x, d.box.y, d.box.w, d.box.h, d.score, d.objectness, d.class_id, d.slot};
    });
    arrays.append(rows);
  }
  return arrays;
}

py::list boxes(Engine& engine, const FloatArray& x, float threshold, float nms, bool plain_iou) {
  return find_boxes(engine, shape_of_nchw(x), values_of(x), {.threshold = threshold, .nms_threshold = nms},
                    plain_iou);
}

py::list detect(Engine& engine, const py::sequence& objects, int width, int height, bool letterbox, bool bgr,
                float threshold, float nms, bool plain_iou, bool nms_in_pixels) {
  std::vector<Image> images;
  std::vector<py::object> owners;
  for (const py::object object : objects) {
    BorrowedImage borrowed = borrow_image(object, engine);
    images.push_back(borrowed.image);
    owners.push_back(std::move(borrowed.owner));
  }
  const Shape input{static_cast<int>(images.size()), engine.model().input.c, height, width};
  return find_boxes(engine, input, ImageBatch{images, letterbox, bgr && input.c >= 3},
                    {.threshold = threshold, .nms_threshold = nms, .nms_in_pixels = nms_in_pixels},
                    plain_iou);
}

// NumPy would need a dozen calls for this, and they would show beside a small network on a GPU.
FloatArray edges(const py::array_t<Row>& rows, float width, float height, bool clip) {
  const auto in = rows.unchecked<1>();
  FloatArray array(std::vector<py::ssize_t>{in.size(), 4});
  float* out = array.mutable_data();
  const auto scaled = [&](float share, float side) {
    return side * (clip ? std::fmin(std::fmax(share, 0.0f), 1.0f) : share);
  };
  for (py::ssize_t i = 0; i < in.size(); ++i) {
    for (const float half : {-0.5f, 0.5f}) {
      *out++ = scaled(in(i).x + half * in(i).w, width);
      *out++ = scaled(in(i).y + half * in(i).h, height);
    }
  }
  return array;
}

FloatArray resize(const FloatArray& planes, int width, int height, bool letterbox) {
  if (planes.ndim() != 3 || planes.size() == 0 || std::min(width, height) < 1) {
    throw ArgumentError("resizing needs a non-empty (channels, height, width) array and a positive size.");
  }
  FloatArray resized(std::vector<py::ssize_t>{planes.shape(0), height, width});
  resize_planes(values_of(planes), {static_cast<int>(planes.shape(2)), static_cast<int>(planes.shape(1))},
                {resized.mutable_data(), static_cast<std::size_t>(resized.size())}, {width, height},
                letterbox);
  return resized;
}

}  // namespace

void bind_engine(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(Row, x, y, w, h, score, objectness, class_id, slot);
  using ReleaseGil = py::call_guard<py::gil_scoped_release>;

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
      .def(py::init(&make_engine), "model"_a.none(false), "weights_path"_a, py::kw_only(), "gpu"_a = -1,
           "precision"_a = "fp32", "threads"_a = 0, "kernels"_a = "", "tune"_a = false, "cache_folder"_a = "",
           "library_folders"_a = std::vector<std::string>())
      .def_property_readonly("description", &Engine::description)
      .def_property_readonly("cached_programs", py::cpp_function(&Engine::cached_programs, ReleaseGil()))
      .def("forward", forward, "x"_a, "layers"_a, "into"_a.noconvert() = py::list())
      .def("boxes", boxes, "x"_a, py::kw_only(), "threshold"_a, "nms"_a, "plain_iou"_a = false)
      .def("detect", detect, "images"_a, py::kw_only(), "width"_a, "height"_a, "letterbox"_a, "bgr"_a,
           "threshold"_a, "nms"_a, "plain_iou"_a = false, "nms_in_pixels"_a = false)
      .def(
          "profile",
          [](Engine& engine, int batch, int width, int height, int repeats) {
            return engine.profile({batch, engine.model().input.c, height, width}, repeats);
          },
          "batch"_a, "width"_a, "height"_a, "repeats"_a, ReleaseGil());

  module.def("edges", edges, "rows"_a, "width"_a, "height"_a, "clip"_a);
  module.def("resize", resize, "planes"_a, "width"_a, "height"_a, "letterbox"_a);
}

}  // namespace duskdet::bindings
