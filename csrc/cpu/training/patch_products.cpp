// For each group, gradients[(tap, channel)][filter] is the sum over pixels of patch[pixel][(tap, channel)]
// times gradient[pixel][filter]: a matrix product whose depth is the pixels. Tasks share out its rows, its
// columns and its depth.
#include <algorithm>
#include <cstring>

#include "cpu/convolution/convolution.h"
#include "cpu/training/partial_sums.h"

namespace duskdet::cpu {
namespace {

using In = HostView<const float>;

constexpr int kDepth = 128;  // Pixels in one product, so that a panel of gradients stays in L1.
constexpr int kMaxRows = 288, kMaxColumns = 192;  // A task's share of the result stays in L2.
constexpr int kMinSplitPixels = 512;              // With fewer, the partial sums would outweigh the operands.
constexpr int kPiece = 8;

// May read and write up to kPiece - 1 floats too many.
void copy_in_pieces(const float* source, float* target, int count) {
  for (int i = 0; i < count; i += kPiece) std::memcpy(target + i, source + i, kPiece * sizeof(float));
}

class PatchProducts {
 public:
  explicit PatchProducts(const WeightGradientTask& task)
      : window_(task.op.window),
        input_(task.input),
        gradient_(task.gradient),
        workspace_(task.workspace),
        kernels_(workspace_.kernels()),
        groups_(task.op.groups),
        channels_(input_.shape.c / groups_),
        rows_(channels_ * window_.taps(), kMaxRows, kernels_.tile_rows),
        filters_(task.op.filters / groups_, kMaxColumns, kernels_.panel),
        splits_(static_cast<int>(gradient_.shape.pixels()), split_pixels(), kDepth),
        sums_({groups_, splits_.blocks, window_.taps(), channels_, filters_.count}, task.partial_sums,
              kernels_.lanes) {}

  PartialSums run() const {
    const std::size_t scratch_floats = std::size_t{kDepth} * (patch_stride() + filters_.size) + kPiece;
    const std::int64_t tasks = blocks() * groups_ * splits_.blocks;
    workspace_.for_each(tasks, scratch_floats, [&](std::int64_t task, int thread, float* scratch) {
      const std::int64_t across = task % filters_.blocks, down = task % blocks() / filters_.blocks;
      const auto part = static_cast<int>(task / blocks());
      multiply({part / splits_.blocks, rows_.first(down), rows_.length(down), filters_.first(across),
                filters_.length(across)},
               part % splits_.blocks, scratch, workspace_.prefetch_list(thread));
    });
    return sums_;
  }

 private:
  struct Block {
    int group, row, rows, filter, filters;
  };

  std::int64_t blocks() const { return std::int64_t{rows_.blocks} * filters_.blocks; }

  int split_pixels() const {
    const auto splits = ceil_div<std::int64_t>(kWeightGradientTasks, blocks() * groups_);
    return std::max(static_cast<int>(ceil_div(gradient_.shape.pixels(), splits)), kMinSplitPixels);
  }

  const float* gradient_at(std::int64_t pixel, Block block) const {
    return gradient_.pixel(pixel) + block.group * filters_.count + block.filter;
  }

  void multiply(Block block, int split, float* scratch, PrefetchList& ahead) const {
    float *const patches = scratch, *const panels = scratch + kDepth * patch_stride();
    const int begin = splits_.first(split), end = begin + splits_.length(split);
    for (int first = begin; first < end; first += kDepth) {
      const int depth = std::min(kDepth, end - first);
      Gemm product{
          .rows = block.rows,
          .columns = block.filters,
          .depth = depth,
          .b = {gradient_at(first, block), gradient_.stride},
          .b_panel_stride = kernels_.panel,
          .c = {sums_.of(block.group, split) + std::ptrdiff_t{block.row} * sums_.stride() + block.filter,
                sums_.stride()},
          .accumulate = first > begin};
      if (is_pointwise(window_) && !is_wide(input_)) {
        product.a = {input_.pixel(first) + block.group * channels_ + block.row, 1};
        product.a_step = input_.stride;
      } else {
        gather_patches(first, depth, block, patches);
        product.a = {patches, 1};
        product.a_step = patch_stride();
      }
      if (is_wide(gradient_)) {
        pack_panels(product.b, depth, block.filters, panels);
        product.b = {panels, kernels_.panel};
        product.b_panel_stride = kDepth * kernels_.panel;
      }
      ahead.clear();
      if (const int next = first + depth; next < end)
        prefetch(next, std::min(kDepth, end - next), block, ahead);
      product.prefetch = ahead.all();
      kernels_.gemm(product);
    }
  }

  // The input pixel under one tap of an output's window, or the nearest in the map.
  std::int64_t source_pixel(int pixel, int tap) const {
    const Shape in = input_.shape, out = gradient_.shape;
    const int y = std::clamp(window_.y.source(pixel / out.w % out.h, tap / window_.x.size), 0, in.h - 1);
    const int x = std::clamp(window_.x.source(pixel % out.w, tap % window_.x.size), 0, in.w - 1);
    return (std::int64_t{pixel / out.w / out.h} * in.h + y) * in.w + x;
  }

  // Of the input, what the block's last tap passes over.
  void prefetch(int first, int depth, Block block, PrefetchList& ahead) const {
    ahead.add({gradient_at(first, block), gradient_.stride}, depth, block.filters);
    const int end = block.row + block.rows, tap = (end - 1) / channels_;
    const int channel = block.rows >= channels_ ? 0 : std::max(block.row - tap * channels_, 0);
    const int count = block.rows >= channels_ ? channels_ : end - tap * channels_ - channel;
    const std::int64_t from = source_pixel(first, tap), to = source_pixel(first + depth - 1, tap);
    if (from <= to)
      ahead.add({input_.pixel(from) + block.group * channels_ + channel, input_.stride}, to + 1 - from,
                count);
  }

  // Pixels this far apart would crowd a few sets of the cache.
  static bool is_wide(In view) { return view.stride > 48; }

  // An odd number of cache lines.
  int patch_stride() const { return round_up(rows_.size + kPiece, 32) + 16; }

  void gather_patches(int first, int depth, Block block, float* patches) const {
    const Shape in = input_.shape, out = gradient_.shape;
    const std::ptrdiff_t step = std::ptrdiff_t{window_.x.stride} * input_.stride, stride = patch_stride();
    // Row by row of the gradient, so that all taps find the input in L1.
    for (int done = 0; done < depth;) {
      const int pixel = first + done, x = pixel % out.w, y = pixel / out.w % out.h, n = pixel / out.w / out.h;
      const int pixels = is_pointwise(window_) ? depth : std::min(out.w - x, depth - done);
      for (int row = block.row, end = row + block.rows, count = 0; row < end; row += count) {
        const int tap = row / channels_, c = row % channels_;
        const int source_y = window_.y.source(y, tap / window_.x.size),
                  left = window_.x.source(x, tap % window_.x.size);
        count = std::min(channels_ - c, end - row);
        // The pixels from `low` to `high` have this tap inside the map.
        int low = 0, high = source_y >= 0 && source_y < in.h ? pixels : 0;
        while (!is_pointwise(window_) && high > 0 && left + (high - 1) * window_.x.stride >= in.w) --high;
        while (low < high && left + low * window_.x.stride < 0) ++low;
        float* const target = patches + done * stride + row - block.row;
        for (int i = 0; i < low; ++i) std::fill_n(target + i * stride, count, 0.f);
        for (int i = high; i < pixels; ++i) std::fill_n(target + i * stride, count, 0.f);
        if (low == high) continue;
        const float* source =
            input_.pixel(n, source_y, left + low * window_.x.stride) + block.group * channels_ + c;
        for (int i = low; i < high; ++i, source += step) copy_in_pieces(source, target + i * stride, count);
      }
      done += pixels;
    }
  }

  void pack_panels(Rows<const float> gradients, int depth, int filters, float* panels) const {
    const int panel = kernels_.panel;
    for (int i = 0; i < depth; ++i) {
      for (int f = 0; f < filters; f += panel) {
        copy_in_pieces(gradients.data + i * gradients.stride + f, panels + f * kDepth + i * panel,
                       std::min(panel, filters - f));
      }
    }
  }

  const Window window_;
  const In input_, gradient_;
  Workspace& workspace_;
  const KernelSet& kernels_;
  const int groups_, channels_;
  const EvenBlocks rows_, filters_, splits_;  // Like the channels, the first two are of one group.
  const PartialSums sums_;
};

}  // namespace

PartialSums multiply_patches(const WeightGradientTask& task) { return PatchProducts(task).run(); }

}  // namespace duskdet::cpu
