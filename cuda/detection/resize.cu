#include "detection/kernels.h"
#include "device/values.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 256, kNarrowStride = 4;

template <class T>
__global__ __launch_bounds__(kThreads) void resize(DetectionRequest request, Tensor target, Divisor width) {
  release_successors();
  const auto [row, column] = width.divide(blockIdx.x * kThreads + threadIdx.x);
  if (row >= target.shape.h) return;
  const ImageJob& image = request.images[blockIdx.y];
  const FittedImage fitted = image.fitted;
  const int y = row - fitted.top, x = column - fitted.left, channels = target.shape.c;
  const bool inside = y >= 0 && y < fitted.size.height && x >= 0 && x < fitted.size.width;
  const bool bgr = request.settings->bgr;
  const Taps rows = resize_taps(y, image.size.height, fitted.size.height);
  const Taps columns = resize_taps(x, image.size.width, fitted.size.width);
  const auto upper = image.pixels + (image.paired_rows ? 2 * y : rows.first) * image.row_stride;
  const auto lower = image.pixels + (image.paired_rows ? 2 * y + 1 : rows.second) * image.row_stride;
  const auto sample = [&](int channel) {
    if (!inside || channel >= channels) return kLetterboxFill;
    const int from = bgr && channel < 3 ? 2 - channel : channel;
    const auto along = [&](DevicePointer<const std::uint8_t> line) {
      return columns.blend(line[columns.first * channels + from], line[columns.second * channels + from]);
    };
    return rows.blend(along(upper), along(lower)) * (1 / 255.f);
  };

  T* pixel = target.pixel<T>(blockIdx.y, row, column);
  if (target.stride == kNarrowStride) {
    *reinterpret_cast<uint2*>(pixel) = {pack_pair<T>(sample(0), sample(1)),
                                        pack_pair<T>(sample(2), sample(3))};
  } else {
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel) pixel[channel] = sample(channel);
  }
}

}  // namespace

Launch resize_images(const DetectionRequest& request, const Tensor& target) {
  const Shape shape = target.shape;
  const Grid grid{dim3(ceil_div(shape.h * shape.w, kThreads), shape.n), kThreads};
  return with_element_type(
      target.type, [&]<class T>(T) { return Launch(resize<T>, grid, request, target, Divisor(shape.w)); });
}

}  // namespace duskdet::cuda
