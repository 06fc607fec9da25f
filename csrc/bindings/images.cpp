#include "bindings/images.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "core/errors.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

using Triple = std::array<std::int64_t, 3>;

[[noreturn]] void refuse(int channels) {
  throw ArgumentError(text("an image must be a non-empty uint8 array of shape (height, width, ", channels,
                           ") whose rows are contiguous."));
}

Image describe(decltype(Image::pixels) pixels, Triple shape, Triple strides, int channels) {
  const auto [height, width, depth] = shape;
  const bool packed = (depth == 1 || strides[2] == 1) && (width == 1 || strides[1] == depth);
  if (depth != channels || !packed || std::min(height, width) < 1 ||
      std::max(height, width * depth) > std::numeric_limits<int>::max()) {
    refuse(channels);
  }
  return {pixels, {static_cast<int>(width), static_cast<int>(height)}, strides[0]};
}

BorrowedImage borrow_from_gpu(py::handle object, const Engine& engine, int channels) {
  const auto [device_type, device_id] = object.attr("__dlpack_device__")().cast<std::pair<int, int>>();
  if (device_type != kDLCUDA || device_id != engine.gpu()) {
    throw ArgumentError(
        text("the image is not on GPU ", engine.gpu(), ", where the model is. Move one of them."));
  }
  const std::shared_ptr<void> current = engine.make_current();  // PyTorch exports from the current GPU only.
  // Given our stream, the producer makes it wait for the work that fills the array.
  // The capsule is not marked as consumed, so it frees the tensor itself when it goes.
  const py::capsule capsule = object.attr("__dlpack__")("stream"_a = engine.input_stream());
  const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!managed) throw py::error_already_set();
  const DLTensor* const tensor = &managed->dl_tensor;
  const bool bytes = tensor->dtype.code == kDLUInt && tensor->dtype.bits == 8 && tensor->dtype.lanes == 1;
  if (!bytes || tensor->ndim < 2 || tensor->ndim > 3) refuse(channels);
  Triple shape{1, 1, 1};
  std::copy_n(tensor->shape, tensor->ndim, shape.begin());
  Triple strides{shape[1] * shape[2], shape[2], 1};
  if (tensor->strides) std::copy_n(tensor->strides, tensor->ndim, strides.begin());
  const auto address = DevicePointer<const std::uint8_t>::at(reinterpret_cast<std::uintptr_t>(tensor->data) +
                                                             tensor->byte_offset);
  return {describe(address, shape, strides, channels), capsule};
}

// From a GpuJpeg of the Python package: ((path, content), shape).
BorrowedImage borrow_jpeg(const py::tuple& jpeg, const Engine& engine, int channels) {
  if (engine.gpu() < 0 || channels != 3) refuse(channels);
  const py::bytes content = jpeg[0].cast<py::tuple>()[1];
  const std::string_view bytes = content;
  const auto shape = jpeg[1].cast<Triple>();
  const JpegFile file{{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()}};
  return {describe(file, shape, {0, channels, 1}, channels), content};
}

}  // namespace

BorrowedImage borrow_image(py::handle object, const Engine& engine) {
  const int channels = engine.model().input.c;
  if (!py::isinstance<py::array_t<std::uint8_t>>(object)) {
    if (py::isinstance<py::tuple>(object)) return borrow_jpeg(object.cast<py::tuple>(), engine, channels);
    if (py::isinstance<py::array>(object) || !py::hasattr(object, "__dlpack__")) refuse(channels);
    if (engine.gpu() < 0)
      throw ArgumentError("the model is on the CPU, but the image is not. Move one of them.");
    return borrow_from_gpu(object, engine, channels);
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  if (array.ndim() != 3) refuse(channels);
  return {describe(static_cast<const std::uint8_t*>(array.data()),
                   {array.shape(0), array.shape(1), array.shape(2)},
                   {array.strides(0), array.strides(1), array.strides(2)}, channels),
          array};
}

}  // namespace duskdet::bindings
