#include "bindings/images.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "bindings/gpu_arrays.h"
#include "core/errors.h"

namespace duskdet::bindings {
namespace {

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

class ImageBorrower {
 public:
  explicit ImageBorrower(const Engine& engine)
      : is_on_gpu_(engine.gpu() >= 0), channels_(engine.model().input.c), gpu_arrays_(engine) {}

  void add(py::handle object) {
    if (py::isinstance<py::array_t<std::uint8_t>>(object))
      return add_array(py::reinterpret_borrow<py::array>(object));
    if (py::isinstance<py::tuple>(object)) return add_jpeg(py::reinterpret_borrow<py::tuple>(object));
    add_from_gpu(object, false);
  }

  void add_from_gpu(py::handle object, bool is_stack) {
    if (py::isinstance<py::array>(object) || !py::hasattr(object, "__dlpack__")) refuse(channels_);
    if (!is_on_gpu_) throw ArgumentError("the model is on the CPU, but the image is not. Move one of them.");
    const auto [tensor, owner] = gpu_arrays_.borrow(object);
    const bool bytes = tensor.dtype.code == kDLUInt && tensor.dtype.bits == 8 && tensor.dtype.lanes == 1;
    const int axes = tensor.ndim - is_stack;
    if (!bytes || axes < 2 || axes > 3) refuse(channels_);
    Triple shape{1, 1, 1};
    std::copy_n(tensor.shape + is_stack, axes, shape.begin());
    Triple strides{shape[1] * shape[2], shape[2], 1};
    if (tensor.strides) std::copy_n(tensor.strides + is_stack, axes, strides.begin());
    const std::int64_t image_stride = tensor.strides ? tensor.strides[0] : shape[0] * strides[0];
    const auto first = DevicePointer<const std::uint8_t>::at(reinterpret_cast<std::uintptr_t>(tensor.data) +
                                                             tensor.byte_offset);
    for (std::int64_t i = 0; i < (is_stack ? tensor.shape[0] : 1); ++i)
      borrowed_.images.push_back(describe(first + i * image_stride, shape, strides, channels_));
    borrowed_.owners.push_back(owner);
  }

  BorrowedImages take() { return std::move(borrowed_); }

 private:
  void add_array(const py::array& array) {
    if (array.ndim() != 3) refuse(channels_);
    borrowed_.images.push_back(describe(static_cast<const std::uint8_t*>(array.data()),
                                        {array.shape(0), array.shape(1), array.shape(2)},
                                        {array.strides(0), array.strides(1), array.strides(2)}, channels_));
    borrowed_.owners.push_back(array);
  }

  // From a GpuJpeg of the Python package: ((path, content), shape).
  void add_jpeg(const py::tuple& jpeg) {
    if (!is_on_gpu_ || channels_ != 3) refuse(channels_);
    const py::bytes content = jpeg[0].cast<py::tuple>()[1];
    const std::string_view bytes = content;
    const JpegFile file{{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()}};
    borrowed_.images.push_back(describe(file, jpeg[1].cast<Triple>(), {0, channels_, 1}, channels_));
    borrowed_.owners.push_back(content);
  }

  bool is_on_gpu_;
  int channels_;
  GpuArrayBorrower gpu_arrays_;
  BorrowedImages borrowed_;
};

}  // namespace

BorrowedImages borrow_images(py::handle objects, const Engine& engine) {
  ImageBorrower borrower(engine);
  if (py::isinstance<py::list>(objects) || py::isinstance<py::tuple>(objects) ||
      py::isinstance<py::array>(objects)) {
    for (const py::handle object : objects) borrower.add(object);
  } else {
    borrower.add_from_gpu(objects, true);
  }
  return borrower.take();
}

}  // namespace duskdet::bindings
