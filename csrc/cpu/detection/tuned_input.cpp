#include "cpu/detection/tuned_input.h"

#include <algorithm>
#include <vector>

#include "math/resize.h"

namespace duskdet::cpu {
namespace {

constexpr int kTaskFloats = 8192;

// Calls body(first pixel, its index in NCHW order, pixels) on blocks that each lie within one image.
template <class Body>
void for_each_block(Shape shape, Workspace& workspace, const Body& body) {
  const int plane = shape.h * shape.w, size = round_up(ceil_div(kTaskFloats, shape.c), kLineFloats),
            blocks = ceil_div(plane, size);
  workspace.pool().for_each(std::int64_t{shape.n} * blocks, [&](std::int64_t task, int) {
    const std::int64_t image = task / blocks;
    const int first = static_cast<int>(task % blocks) * size;
    body(image * plane + first, image * shape.c * plane + first, std::min(size, plane - first));
  });
}

void resize_image(const Image& image, const ImageBatch& batch, HostView<float> target, Workspace& workspace) {
  const Shape shape = target.shape;
  const FittedImage fitted = fit_image(image.size, shape.size(), batch.letterbox);
  std::vector<ResizeRow::Column> columns(fitted.size.width);
  for (int x = 0; x < fitted.size.width; ++x) {
    const Taps taps = resize_taps(x, image.size.width, fitted.size.width);
    columns[x] = {std::ptrdiff_t{taps.first} * shape.c, std::ptrdiff_t{taps.second} * shape.c, taps.fraction};
  }
  const std::ptrdiff_t source_values = std::ptrdiff_t{image.size.width} * shape.c;
  const auto* pixels = std::get<const std::uint8_t*>(image.pixels);
  workspace.for_each(shape.h, source_values + 1, [&](std::int64_t y, int, float* scratch) {
    float* const row = target.pixel(y * shape.w);
    const auto fill = [&](std::ptrdiff_t first, std::ptrdiff_t end) {
      std::fill(row + first * target.stride, row + end * target.stride, kLetterboxFill);
    };
    if (y < fitted.top || y >= fitted.top + fitted.size.height) return fill(0, shape.w);
    const Taps taps = resize_taps(static_cast<int>(y) - fitted.top, image.size.height, fitted.size.height);
    fill(0, fitted.left);
    workspace.kernels().resize_row({pixels + taps.first * image.row_stride,
                                    pixels + taps.second * image.row_stride,
                                    taps.fraction,
                                    source_values,
                                    columns.data(),
                                    fitted.size.width,
                                    shape.c,
                                    batch.bgr,
                                    {target.pixel(y * shape.w + fitted.left), target.stride},
                                    scratch});
    fill(fitted.left + fitted.size.width, shape.w);
  });
}

}  // namespace

void import_planar(std::span<const float> nchw, HostView<float> target, Workspace& workspace) {
  const Shape shape = target.shape;
  for_each_block(shape, workspace, [&](std::int64_t pixel, std::int64_t index, int pixels) {
    workspace.kernels().transpose({nchw.data() + index, shape.h * shape.w},
                                  {target.pixel(pixel), target.stride}, shape.c, pixels);
  });
}

void export_planar(HostView<const float> source, std::span<float> nchw, Workspace& workspace) {
  const Shape shape = source.shape;
  for_each_block(shape, workspace, [&](std::int64_t pixel, std::int64_t index, int pixels) {
    workspace.kernels().transpose({source.pixel(pixel), source.stride},
                                  {nchw.data() + index, shape.h * shape.w}, pixels, shape.c);
  });
}

void resize_images(const ImageBatch& batch, HostView<float> target, Workspace& workspace) {
  for (int n = 0; n < target.shape.n; ++n)
    resize_image(batch.images[n], batch, {target.pixel(n, 0, 0), target.shape, target.stride}, workspace);
}

}  // namespace duskdet::cpu
