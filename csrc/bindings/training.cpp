// Training. Every call that computes releases the GIL.
#include <algorithm>
#include <cmath>

#include "bindings/bindings.h"
#include "core/errors.h"
#include "darknet/inspect.h"
#include "training/trace.h"
#include "training/trainer.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;
using training::Truths;
using Pixels = py::array_t<std::uint8_t, py::array::c_style>;
using BoxRows = py::array_t<double, py::array::c_style | py::array::forcecast>;

FloatArray array_of(const std::vector<float>& values) {
  return FloatArray(std::ssize(values), values.data());
}

FloatArray array_of(const std::vector<float>& values, Shape shape) {
  return FloatArray({shape.n, shape.c, shape.h, shape.w}, values.data());
}

// From rows of image, class, cx, cy, w, h.
std::vector<Truths> truths_of(const BoxRows& rows, int images, const darknet::Model& model) {
  std::vector<Truths> truths(std::max(images, 0));
  if (rows.size() == 0) return truths;
  if (rows.ndim() != 2 || rows.shape(1) != 6) {
    throw ArgumentError(text("boxes must be rows of image, class, cx, cy, w, h; their shape is ",
                             std::string(py::str(rows.attr("shape"))), "."));
  }
  const int classes = darknet::class_count(model);
  for (py::ssize_t i = 0; i < rows.shape(0); ++i) {
    const double* row = rows.data(i, 0);
    const auto require = [&](bool holds, const auto&... rule) {
      if (holds) return;
      throw ArgumentError(text("row ", i, " of boxes is [", row[0], ", ", row[1], ", ", row[2], ", ", row[3],
                               ", ", row[4], ", ", row[5], "]: ", rule..., "."));
    };
    const auto index = [&](int column, std::string_view name, int count) {
      require(row[column] >= 0 && row[column] < count && row[column] == std::floor(row[column]), "the ", name,
              " must be a whole number from 0 to ", count - 1);
      return static_cast<int>(row[column]);
    };
    const int image = index(0, "image", images), class_id = index(1, "class", classes);
    const auto share = [&](int column) { return static_cast<float>(std::clamp(row[column], -1.0, 1e6)); };
    const Box box{share(2), share(3), share(4), share(5)};
    require(box.x >= 0 && box.x <= 1 && box.y >= 0 && box.y <= 1,
            "the centre must be from 0 to 1, in fractions of the image");
    require(box.w > 0 && box.w < 1e6f && box.h > 0 && box.h < 1e6f,
            "the width and height must be finite fractions of the image, above 0");
    truths[image].push_back({box, class_id});
  }
  return truths;
}

FloatArray rows_of(const std::vector<Truths>& truths) {
  std::vector<float> rows;
  for (std::size_t image = 0; image < truths.size(); ++image) {
    for (const auto& [box, class_id] : truths[image]) {
      rows.insert(rows.end(),
                  {static_cast<float>(image), static_cast<float>(class_id), box.x, box.y, box.w, box.h});
    }
  }
  return FloatArray({std::ssize(rows) / 6, py::ssize_t{6}}, rows.data());
}

// The result may be copied and destroyed without the GIL.
std::shared_ptr<py::object> keep_alive(const py::object& object) {
  return {new py::object(object), [](py::object* held) {
            const py::gil_scoped_acquire acquired;
            delete held;
          }};
}

training::HostImage image_of(const Pixels& pixels, const Trainer& trainer) {
  constexpr py::ssize_t kLongestSide = 1 << 20;
  const int channels = trainer.model().input.c;
  const bool fits = pixels.ndim() == 3 ? pixels.shape(2) == channels : pixels.ndim() == 2 && channels == 1;
  if (!fits || pixels.size() == 0 || std::max(pixels.shape(0), pixels.shape(1)) > kLongestSide) {
    throw ArgumentError(text("an image must be a non-empty uint8 array of shape (height, width, ", channels,
                             "), at most ", kLongestSide, " pixels a side."));
  }
  return {{pixels.data(), static_cast<std::size_t>(pixels.size())},
          {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))},
          keep_alive(pixels)};
}

training::HostImages images_of(const std::map<int, Pixels>& arrays, const Trainer& trainer) {
  training::HostImages images;
  for (const auto& [index, pixels] : arrays) images[index] = image_of(pixels, trainer);
  return images;
}

// The result may be called, copied and destroyed without the GIL.
std::function<void(std::span<float>)> wrap_all_reduce(const py::object& callable) {
  if (callable.is_none()) return {};
  return [held = keep_alive(callable)](std::span<float> values) {
    const py::gil_scoped_acquire acquired;
    (*held)(py::array_t<float>(std::ssize(values), values.data(), py::none()));
  };
}

std::unique_ptr<Trainer> make_trainer(ModelPointer model, const std::optional<Path>& weights_path, bool clear,
                                      const py::int_& seed, int gpu, const std::string& precision,
                                      int threads, const std::string& kernels, const Path& cache_folder,
                                      const Folders& library_folders, std::int64_t image_cache_bytes,
                                      int rank, int ranks, const py::object& all_reduce,
                                      const std::string& nccl_id) {
  const TrainerOptions options{.backend = {.gpu = gpu,
                                           .precision = parse_precision(precision),
                                           .threads = threads,
                                           .kernels = kernels,
                                           .cache_folder = cache_folder,
                                           .library_folders = library_folders},
                               .group = {rank, ranks, wrap_all_reduce(all_reduce), nccl_id},
                               .clear = clear,
                               .seed = PyLong_AsUnsignedLongLongMask(seed.ptr()),
                               .image_cache_bytes = image_cache_bytes};
  const WithoutGil released;
  return std::make_unique<Trainer>(model, weights_path, options);
}

StepReport step_on(Trainer& trainer, const FloatArray& x, const BoxRows& boxes) {
  const Shape shape = shape_of_nchw(x);
  const std::vector<Truths> truths = truths_of(boxes, shape.n, trainer.model());
  return without_gil([&] { return trainer.step_on(shape, values_of(x), truths); });
}

std::shared_ptr<darknet::Weights> snapshot(Trainer& trainer, int samples, const py::object& load) {
  const auto source = [&](const std::vector<int>& indices) {
    const py::gil_scoped_acquire acquired;
    return images_of(load(indices).cast<std::map<int, Pixels>>(), trainer);
  };
  return without_gil([&] { return std::make_shared<darknet::Weights>(trainer.snapshot(samples, source)); });
}

py::dict state_of(Trainer& trainer) {
  const TrainerState state = without_gil([&] { return trainer.state(); });
  py::dict arrays("counts"_a = py::array_t<std::int64_t>(2, std::array{state.iteration, state.seen}.data()),
                  "loss_scale"_a = array_of({state.loss_scale}));
  for (const auto& [name, values] : state.buffers) arrays[py::str(name)] = array_of(values);
  return arrays;
}

void restore(Trainer& trainer, const std::map<std::string, py::array>& arrays) {
  TrainerState state{.iteration = -1};
  for (const auto& [name, array] : arrays) {
    if (const auto counts = py::array_t<std::int64_t>::ensure(array);
        name == "counts" && counts && counts.size() == 2) {
      state.iteration = counts.at(0);
      state.seen = counts.at(1);
    } else if (const auto floats = FloatArray::ensure(array); floats && floats.size() > 0) {
      state.buffers[name].assign(floats.data(), floats.data() + floats.size());
    }
  }
  if (const auto scale = state.buffers.extract("loss_scale")) state.loss_scale = scale.mapped()[0];
  without_gil([&] { trainer.restore(state); });
}

// `windows` gives some convolutions a window that no cfg can: height, width, and padding at top, bottom,
// left, right.
py::dict differentiate(const darknet::Model& original, const FloatArray& parameters, const FloatArray& x,
                       const BoxRows& boxes, const FloatArray& gradient, std::int64_t seen,
                       const std::map<int, std::array<int, 6>>& windows, int gpu,
                       const std::string& precision, const std::string& kernels,
                       const Folders& library_folders) {
  std::map<int, training::FilterGeometry> filters;
  for (const auto& [layer, sides] : windows)
    filters[layer] = {sides[0], sides[1], sides[2], sides[3], sides[4], sides[5]};
  const darknet::Model model = training::with_filters(original, filters);
  const Shape shape = shape_of_nchw(x);
  const std::vector<Truths> truths = truths_of(boxes, shape.n, model);
  const BackendOptions options{.gpu = gpu,
                               .precision = parse_precision(precision),
                               .kernels = kernels,
                               .library_folders = library_folders};
  const training::Trace trace = without_gil([&] {
    return training::trace_pass(model, values_of(parameters),
                                {shape, values_of(x), truths, values_of(gradient), seen}, options);
  });
  py::list outputs, output_gradients;
  for (std::size_t i = 0; i < trace.outputs.size(); ++i) {
    outputs.append(array_of(trace.outputs[i], trace.output_shapes[i]));
    output_gradients.append(array_of(trace.output_gradients[i], trace.output_shapes[i]));
  }
  return py::dict("outputs"_a = outputs, "output_gradients"_a = output_gradients,
                  "input_gradient"_a = array_of(trace.input_gradient, shape),
                  "parameter_gradients"_a = array_of(in_file_order(model, trace.parameter_gradients)),
                  "cost"_a = trace.loss);
}

void bind_trainer(py::module_& module) {
  const auto locking = [](auto method) { return py::cpp_function(method, ReleaseGil()); };
  py::class_<Trainer>(module, "Trainer")
      .def(py::init(&make_trainer), "model"_a.none(false), "weights_path"_a, py::kw_only(), "clear"_a = false,
           "seed"_a = 0, "gpu"_a = -1, "precision"_a = "fp32", "threads"_a = 0, "kernels"_a = "",
           "cache_folder"_a = "", "library_folders"_a = Folders(), "image_cache_bytes"_a = -1, "rank"_a = 0,
           "ranks"_a = 1, "all_reduce"_a = py::none(), "nccl_id"_a = "")
      .def_property_readonly("description", &Trainer::description)
      .def_property_readonly("warnings",
                             [](const Trainer& trainer) { return lenient_strs(trainer.config().warnings); })
      .def_property_readonly("loaded_layers", &Trainer::loaded_layers)
      .def_property_readonly("batch", [](const Trainer& trainer) { return trainer.config().batch; })
      .def_property_readonly("subdivisions",
                             [](const Trainer& trainer) { return trainer.config().subdivisions; })
      .def_property_readonly("max_batches",
                             [](const Trainer& trainer) { return trainer.config().schedule.max_batches; })
      .def_property_readonly("burn_in",
                             [](const Trainer& trainer) { return trainer.config().schedule.burn_in; })
      .def_property_readonly("iteration", locking(&Trainer::iteration))
      .def_property_readonly("has_average", locking(&Trainer::has_average))
      .def_property_readonly("peak_bytes", locking(&Trainer::peak_bytes))
      .def_property_readonly("borrows_images", &Trainer::borrows_images)
      .def("rate", &Trainer::rate, "iteration"_a)
      .def("step_on", step_on, "x"_a, "boxes"_a)
      .def(
          "set_labels",
          [](Trainer& trainer, int images, const BoxRows& boxes) {
            std::vector<Truths> labels = truths_of(boxes, images, trainer.model());
            without_gil([&] { trainer.set_labels(std::move(labels)); });
          },
          "images"_a, "boxes"_a)
      .def(
          "cache_image",
          [](Trainer& trainer, int index, const Pixels& pixels) {
            const training::HostImage image = image_of(pixels, trainer);
            return without_gil([&] { return trainer.cache_image(index, image); });
          },
          "index"_a, "pixels"_a)
      .def("missing_images", &Trainer::missing_images, "iteration"_a, ReleaseGil())
      .def(
          "step",
          [](Trainer& trainer, const std::map<int, Pixels>& arrays) {
            const training::HostImages images = images_of(arrays, trainer);
            return without_gil([&] { return trainer.step(images); });
          },
          "images"_a)
      .def("finish", &Trainer::finish, ReleaseGil())
      .def(
          "samples",
          [](Trainer& trainer, std::int64_t iteration, const std::map<int, Pixels>& arrays) {
            const training::HostImages images = images_of(arrays, trainer);
            const AugmentedBatch batch = without_gil([&] { return trainer.augment(iteration, images); });
            return py::make_tuple(array_of(batch.images, batch.shape), rows_of(batch.truths));
          },
          "iteration"_a, "images"_a)
      .def(
          "save_weights",
          [](Trainer& trainer, const Path& path, const darknet::Weights* weights, bool average) {
            weights ? darknet::write_weights(trainer.model(), *weights, path)
                    : trainer.save_weights(path, average);
          },
          "path"_a, "weights"_a = py::none(), py::kw_only(), "average"_a = false, ReleaseGil())
      .def("snapshot", snapshot, "samples"_a = 0, "load"_a = py::none())
      .def("time_step", &Trainer::time_step, ReleaseGil())
      .def("profile", &Trainer::profile, ReleaseGil())
      .def("state", state_of)
      .def("restore", restore, "state"_a);
}

}  // namespace

void bind_training(py::module_& module) {
  py::class_<StepReport>(module, "StepReport")
      .def_readonly("iteration", &StepReport::iteration)
      .def_readonly("loss", &StepReport::loss)
      .def_readonly("rate", &StepReport::rate)
      .def_readonly("has_exploded", &StepReport::has_exploded)
      .def_property_readonly("width", [](const StepReport& report) { return report.size.width; })
      .def_property_readonly("height", [](const StepReport& report) { return report.size.height; });
  py::class_<training::JobProfile>(module, "JobProfile")
      .def_readonly("name", &training::JobProfile::name)
      .def_readonly("layer", &training::JobProfile::layer)
      .def_readonly("shapes", &training::JobProfile::shapes)
      .def_readonly("seconds", &training::JobProfile::seconds);
  bind_trainer(module);
  module.def(
      "nccl_id", [](const Folders& folders) { return py::bytes(training::make_nccl_id(folders)); },
      "library_folders"_a);
  module.def("differentiate", differentiate, "model"_a, "parameters"_a, "x"_a, py::kw_only(),
             "boxes"_a = py::tuple(), "gradient"_a = py::tuple(), "seen"_a = 0, "windows"_a = py::dict(),
             "gpu"_a = -1, "precision"_a = "fp32", "kernels"_a = "", "library_folders"_a = Folders());
}

}  // namespace duskdet::bindings
