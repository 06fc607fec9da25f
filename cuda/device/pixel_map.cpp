#include "device/pixel_map.h"

#include <algorithm>
#include <array>

#include "core/errors.h"

namespace duskdet::cuda {

// The limits of an im2col tensor map with four dimensions.
bool can_map(const Axis& axis) {
  constexpr int kMaxCorner = 127, kMaxStride = 8;
  return axis.stride <= kMaxStride &&
         std::max({axis.pad_before, axis.pad_after, axis.reach()}) <= kMaxCorner &&
         std::min(axis.pad_before, axis.pad_after) >= 0;
}

CUtensorMap map_pixels(const Tensor& tensor, const Window& window, Size positions, int depth, int pixels,
                       const DeviceProperties& device) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(driver_function("cuTensorMapEncodeIm2col"));
  const Shape shape = tensor.shape;
  const Axis &x = window.x, &y = window.y;
  const auto wide = [](int value) { return static_cast<cuuint64_t>(value); };
  const int value_bytes = static_cast<int>(bytes_of(tensor.type)), row_bytes = depth * value_bytes;
  const cuuint64_t pixel_bytes = value_bytes * wide(tensor.stride);
  const std::array extents{wide(shape.c), wide(shape.w), wide(shape.h), wide(shape.n)};
  const std::array strides{pixel_bytes, pixel_bytes * shape.w, pixel_bytes * shape.w * shape.h};
  const std::array steps{1u, static_cast<cuuint32_t>(x.stride), static_cast<cuuint32_t>(y.stride), 1u};
  // The bounding box runs from the first position to the last, which is given relative to the map's last
  // pixel.
  const std::array lower{x.source(0, 0), y.source(0, 0)};
  const std::array upper{x.source(positions.width - 1, 0) - (shape.w - 1),
                         y.source(positions.height - 1, 0) - (shape.h - 1)};
  const auto swizzle_mode = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                            : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                              : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map;
  const CUresult status =
      encode(&map, value_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
             opaque(tensor.data), extents.data(), strides.data(), lower.data(), upper.data(), depth, pixels,
             steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode, CU_TENSOR_MAP_L2_PROMOTION_NONE,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw DeviceError(text("cannot describe a ", shape, " tensor to the GPU: driver error ", status, "."));
  // Drivers up to CUDA 13.1 set a bit that is wrong for an im2col map of less than 128 KB.
  const cuuint64_t span = pixel_bytes * (shape.pixels() - 1) + value_bytes * wide(shape.c);
  if (device.driver <= 13010 && span < (128 << 10)) map.opaque[1] &= ~(cuuint64_t{1} << 21);
  return map;
}

}  // namespace duskdet::cuda
