// The extension module: errors, and what the build and the machine offer.
#include <algorithm>
#include <limits>

#include "bindings/bindings.h"
#include "core/errors.h"
#include "core/os/cgroup.h"
#include "core/thread_pool.h"
#include "runtime/devices.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

void raise_in_python(const char* kind, const std::string& message) {
  PyErr_SetObject(py::module_::import("duskdet._errors").attr(kind).ptr(), lenient_str(message).ptr());
}

void translate_exception(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_in_python(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise_in_python("LimitError", "out of memory. Use a smaller batch or input size.");
  } catch (const std::system_error& error) {
    raise_in_python("LimitError",
                    text("the system refused a resource: ", error.what(), ". Use fewer threads."));
  }
}

py::dict build_info() {
  const GpuBuild build = gpu_build();
  const auto or_none = [](const std::string& version) {
    return version.empty() ? py::object(py::none()) : py::str(version);
  };
  return py::dict(
      "gpu"_a = build.gpu, "cudnn"_a = build.cudnn, "cuda_version"_a = or_none(build.cuda_version),
      "cudnn_version"_a = or_none(build.cudnn_version), "cuda_architectures"_a = build.architectures,
      "compiler"_a = DUSKDET_COMPILER, "instruction_sets"_a = built_instruction_sets());
}

void bind_devices(py::module_& module) {
  py::class_<Gpu>(module, "Gpu")
      .def_readonly("name", &Gpu::name)
      .def_property_readonly("compute_capability",
                             [](const Gpu& gpu) { return std::pair(gpu.major, gpu.minor); })
      .def_readonly("memory_bytes", &Gpu::memory_bytes);
  py::class_<GpuSurvey>(module, "GpuSurvey")
      .def_readonly("devices", &GpuSurvey::devices)
      .def_readonly("problem", &GpuSurvey::problem);
  py::class_<CgroupLimits>(module, "CgroupLimits")
      .def_readonly("processors", &CgroupLimits::processors)
      .def_readonly("memory_bytes", &CgroupLimits::memory_bytes);
  module.def("cgroup_limits", cgroup_limits, "root"_a);
  module.def("build_info", build_info);
  module.def("usable_instruction_sets", usable_instruction_sets);
  module.def("default_threads", default_thread_count);
  module.def("survey_gpus", survey_gpus, ReleaseGil());
  module.def(
      "code_capability",
      [](int gpu) {
        const int capability = code_capability(gpu);
        return std::pair(capability / 10, capability % 10);
      },
      "gpu"_a, ReleaseGil());
  module.def("usable_gpus", [] { return usable_gpus(survey_gpus()); }, ReleaseGil());
  module.def(
      "choose_device",
      [](const std::string& device) {
        const DeviceChoice choice = choose_device(device);
        return std::pair(choice.gpu, choice.warning);
      },
      "device"_a, ReleaseGil());
  module.def(
      "choose_precision",
      [](const std::string& name, int gpu) { return name_of(choose_precision(name, gpu).precision); },
      "name"_a, "gpu"_a);
  module.def("forced_kernels", forced_kernels, "gpu"_a);
}

}  // namespace

py::str lenient_str(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

py::list lenient_strs(const std::vector<std::string>& messages) {
  py::list list;
  for (const std::string& message : messages) list.append(lenient_str(message));
  return list;
}

Shape shape_of_nchw(const FloatArray& array) {
  if (array.ndim() != 4) {
    throw ArgumentError(
        text("the input must have the 4 axes (batch, channels, height, width), but has ", array.ndim(), "."));
  }
  const auto extent = [&](int axis) {
    return static_cast<int>(std::min<py::ssize_t>(array.shape(axis), std::numeric_limits<int>::max()));
  };
  return {extent(0), extent(1), extent(2), extent(3)};
}

}  // namespace duskdet::bindings

PYBIND11_MODULE(_core, module) {
  using namespace duskdet::bindings;
  py::register_local_exception_translator(translate_exception);
  bind_devices(module);
  bind_model(module);
  bind_graph(module);
  bind_boxes(module);
  bind_engine(module);
  bind_training_config(module);
  bind_training(module);
  bind_files(module);
}
