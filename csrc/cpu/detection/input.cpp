#include "cpu/detection/input.h"

#include "math/resize.h"

namespace duskdet::cpu {
namespace {

// Calls body(value in the view, its index in NCHW order).
template <class T, class Body>
void for_each_value(HostView<T> view, ThreadPool& pool, const Body& body) {
  const Shape shape = view.shape;
  pool.for_each(std::int64_t{shape.n} * shape.h, [&](std::int64_t row, int) {
    for (int c = 0; c < shape.c; ++c) {
      const std::int64_t planar = ((row / shape.h * shape.c + c) * shape.h + row % shape.h) * shape.w;
      for (int x = 0; x < shape.w; ++x) body(view.pixel(row * shape.w + x)[c], planar + x);
    }
  });
}

}  // namespace

void import_planar(std::span<const float> nchw, HostView<float> target, ThreadPool& pool) {
  for_each_value(target, pool, [&](float& value, std::int64_t index) { value = nchw[index]; });
}

void export_planar(HostView<const float> source, std::span<float> nchw, ThreadPool& pool) {
  for_each_value(source, pool, [&](float value, std::int64_t index) { nchw[index] = value; });
}

void resize_images(const ImageBatch& batch, HostView<float> target, ThreadPool& pool) {
  const Shape shape = target.shape;
  pool.for_each(std::int64_t{shape.n} * shape.h, [&](std::int64_t row, int) {
    const Image& image = batch.images[row / shape.h];
    const FittedImage fitted = fit_image(image.size, shape.size(), batch.letterbox);
    for (int c = 0; c < shape.c; ++c) {
      const std::uint8_t* channel =
          std::get<const std::uint8_t*>(image.pixels) + (batch.bgr && c < 3 ? 2 - c : c);
      const auto source = [&](int y, int x) {
        return channel[y * image.row_stride + std::ptrdiff_t{x} * shape.c] / 255.f;
      };
      for (int x = 0; x < shape.w; ++x) {
        target.pixel(row * shape.w + x)[c] =
            sample_resized(source, image.size, fitted, static_cast<int>(row % shape.h), x);
      }
    }
  });
}

}  // namespace duskdet::cpu
