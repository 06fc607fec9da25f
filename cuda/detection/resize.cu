#include "detection/kernels.h"
#include "device/values.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 256, kNarrowStride = 4;

// A thread takes one column of kRows rows.
template <class T, int kRows>
__global__ __launch_bounds__(kThreads) void resize(DetectionRequest request, Tensor target, Divisor width) {
  release_successors();
  const auto [strip, column] = width.divide(blockIdx.x * kThreads + threadIdx.x);
  wait_for_predecessors();
  const ImageJob image = request.images[blockIdx.y];
  const FittedImage fitted = image.fitted;
  const int x = column - fitted.left, channels = target.shape.c;
  const bool bgr = request.settings->bgr;
  const Taps columns = resize_taps(x, image.size.width, fitted.size.width);
  const auto sample = [&](int row, int channel) {
    const int y = row - fitted.top, from = bgr && channel < 3 ? 2 - channel : channel;
    const bool exists =
        y >= 0 && y < fitted.size.height && x >= 0 && x < fitted.size.width && channel < channels;
    const Taps rows = resize_taps(y, image.size.height, fitted.size.height);
    const auto along = [&](int source_row) {
      const std::uint8_t* const line = image.pixels.get() + source_row * image.row_stride + from;
      return columns.blend(exists ? __ldg(line + columns.first * channels) : 0,
                           exists ? __ldg(line + columns.second * channels) : 0);
    };
    const float value = rows.blend(along(image.paired_rows ? 2 * y : rows.first),
                                   along(image.paired_rows ? 2 * y + 1 : rows.second));
    return exists ? value * (1 / 255.f) : kLetterboxFill;
  };

  const int first_row = strip * kRows, rows = min(kRows, target.shape.h - first_row);
  if (target.stride == kNarrowStride && channels == 3) {
    uint2 pixels[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      pixels[i] = {pack_pair<T>(sample(first_row + i, 0), sample(first_row + i, 1)),
                   pack_pair<T>(sample(first_row + i, 2), kLetterboxFill)};
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i < rows) *reinterpret_cast<uint2*>(target.pixel<T>(blockIdx.y, first_row + i, column)) = pixels[i];
    }
    return;
  }
#pragma unroll 1
  for (int row = first_row; row < first_row + rows; ++row) {
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel)
      target.pixel<T>(blockIdx.y, row, column)[channel] = sample(row, channel);
  }
}

}  // namespace

Launch resize_images(const DetectionRequest& request, const Tensor& target) {
  const Shape shape = target.shape;
  constexpr int kManyRows = 4, kManyPixels = 1 << 20;
  const int rows = shape.pixels() >= kManyPixels ? kManyRows : 1;
  const Grid grid{.blocks = dim3(ceil_div(ceil_div(shape.h, rows) * shape.w, kThreads), shape.n),
                  .threads = kThreads,
                  .starts_early = true};
  return with_element_type(target.type, [&]<class T>(T) {
    return Launch(rows > 1 ? resize<T, kManyRows> : resize<T, 1>, grid, request, target, Divisor(shape.w));
  });
}

}  // namespace duskdet::cuda
