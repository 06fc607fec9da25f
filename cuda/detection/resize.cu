#include "detection/kernels.h"
#include "device/values.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 256;

// The four pixels of an image from which one pixel of the network's input is blended.
class BlendedPixel {
 public:
  // `x` and `y` count within the fitted image. Beyond it they are clamped, so that every load is safe.
  __device__ __forceinline__ BlendedPixel(const ImageJob& image, int channels, int y, int x) {
    const Size fitted = image.fitted.size;
    const int row = min(max(y, 0), fitted.height - 1), column = min(max(x, 0), fitted.width - 1);
    is_inside_ = row == y && column == x;
    rows_ = resize_taps(row, image.size.height, fitted.height);
    columns_ = resize_taps(column, image.size.width, fitted.width);
    const int lines[] = {image.paired_rows ? 2 * row : rows_.first,
                         image.paired_rows ? 2 * row + 1 : rows_.second};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      corners_[i] = image.pixels.get() + lines[i / 2] * image.row_stride +
                    (i % 2 ? columns_.second : columns_.first) * channels;
    }
  }

  __device__ __forceinline__ float sample(int channel) const {
    const auto at = [&](int corner) -> float { return __ldg(corners_[corner] + channel); };
    const float value = rows_.blend(columns_.blend(at(0), at(1)), columns_.blend(at(2), at(3)));
    return is_inside_ ? value * (1 / 255.f) : kLetterboxFill;
  }

 private:
  const std::uint8_t* corners_[4];
  Taps rows_, columns_;
  bool is_inside_;
};

// The same for an image that has its size already.
class CopiedPixel {
 public:
  __device__ __forceinline__ CopiedPixel(const ImageJob& image, int channels, int y, int x) {
    const int row = min(max(y, 0), image.size.height - 1), column = min(max(x, 0), image.size.width - 1);
    is_inside_ = row == y && column == x;
    pixel_ = image.pixels.get() + row * image.row_stride + column * channels;
  }

  __device__ __forceinline__ float sample(int channel) const {
    const float value = __ldg(pixel_ + channel);
    return is_inside_ ? value * (1 / 255.f) : kLetterboxFill;
  }

 private:
  const std::uint8_t* pixel_;
  bool is_inside_;
};

template <class T, class Source, int kRows>
__device__ __forceinline__ void read_colours(uint2 (&pixels)[kRows], const ImageJob& image, bool bgr, int y,
                                             int x) {
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Source source(image, 3, y + i, x);
    const float first = source.sample(0), green = source.sample(1), last = source.sample(2);
    pixels[i] = {pack_pair<T>(bgr ? last : first, green), pack_pair<T>(bgr ? first : last, kLetterboxFill)};
  }
}

// A thread takes one column of kRows rows.
template <class T, int kRows>
__global__ __launch_bounds__(kThreads) void resize(DetectionRequest request, Tensor target, Divisor width) {
  release_successors();
  const auto [strip, column] = width.divide(blockIdx.x * kThreads + threadIdx.x);
  wait_for_predecessors();
  const ImageJob image = request.images[blockIdx.y];
  const bool bgr = request.settings->bgr;
  const int x = column - image.fitted.left, channels = target.shape.c;
  const int first_row = strip * kRows, rows = min(kRows, target.shape.h - first_row);
  if (target.stride == kStemChannels && channels == 3) {
    uint2 pixels[kRows];
    if (image.size.width == image.fitted.size.width && image.size.height == image.fitted.size.height) {
      read_colours<T, CopiedPixel>(pixels, image, bgr, first_row - image.fitted.top, x);
    } else {
      read_colours<T, BlendedPixel>(pixels, image, bgr, first_row - image.fitted.top, x);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i < rows) *reinterpret_cast<uint2*>(target.pixel<T>(blockIdx.y, first_row + i, column)) = pixels[i];
    }
    return;
  }
#pragma unroll 1
  for (int row = first_row; row < first_row + rows; ++row) {
    const BlendedPixel source(image, channels, row - image.fitted.top, x);
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel) {
      const int from = bgr && channel < 3 ? 2 - channel : channel;
      target.pixel<T>(blockIdx.y, row, column)[channel] = source.sample(from);
    }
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
