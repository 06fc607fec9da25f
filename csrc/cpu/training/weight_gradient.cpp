// For each group, gradients[(tap, channel)][filter] is the sum over pixels of patch[pixel][(tap, channel)]
// times gradient[pixel][filter]: a matrix product whose depth is the pixels. Tasks share out its rows and its
// depth.
#include "cpu/training/weight_gradient.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace duskdet::cpu {
namespace {

using In = HostView<const float>;

constexpr int kDepth = 128;  // Pixels in one product, so that a panel of gradients stays in L1.
constexpr int kSumFloatsInCache = 48 << 10;  // A task's share of the result stays in L2.
constexpr int kTargetTasks = 64;
constexpr int kPiece = 8;

// May read and write up to kPiece - 1 floats too many.
void copy_in_pieces(const float* source, float* target, int count) {
  for (int i = 0; i < count; i += kPiece) std::memcpy(target + i, source + i, kPiece * sizeof(float));
}

class WeightGradientGemm {
 public:
  WeightGradientGemm(const Convolution& op, In input, In gradient, const KernelSet& kernels)
      : window_(op.window),
        input_(input),
        gradient_(gradient),
        kernels_(kernels),
        groups_(op.groups),
        channels_(input.shape.c / op.groups),
        filters_(op.filters / op.groups),
        rows_(channels_ * op.window.taps()),
        columns_(round_up(filters_, kernels.lanes)) {
    const int max_rows = std::clamp(kSumFloatsInCache / columns_, 96, 288);
    block_rows_ = round_up(ceil_div(rows_, ceil_div(rows_, max_rows)), kernels.tile_rows);
    blocks_ = ceil_div(rows_, block_rows_);
    const auto products = static_cast<int>(ceil_div<std::int64_t>(gradient.shape.pixels(), kDepth));
    split_pixels_ = std::int64_t{kDepth} * ceil_div(products, ceil_div(kTargetTasks, blocks_ * groups_));
    splits_ = static_cast<int>(ceil_div(gradient.shape.pixels(), split_pixels_));
  }

  std::int64_t tasks() const { return std::int64_t{groups_} * splits_ * blocks_; }
  std::size_t partial_floats() const { return sums_offset(groups_, 0); }
  std::size_t scratch_floats() const {
    return std::size_t{kDepth} * (patch_stride() + round_up(filters_, kernels_.panel)) + kPiece;
  }

  void multiply(std::int64_t task, float* partial_sums, float* scratch) const {
    const int first_row = static_cast<int>(task % blocks_) * block_rows_,
              rows = std::min(block_rows_, rows_ - first_row);
    const int split = static_cast<int>(task / blocks_ % splits_),
              group = static_cast<int>(task / blocks_ / splits_);
    float *const patches = scratch, *const panels = scratch + kDepth * patch_stride();
    const std::int64_t begin = split * split_pixels_,
                       end = std::min(begin + split_pixels_, gradient_.shape.pixels());
    for (std::int64_t first = begin; first < end; first += kDepth) {
      const int depth = static_cast<int>(std::min<std::int64_t>(kDepth, end - first));
      Gemm product{
          .rows = rows,
          .columns = filters_,
          .depth = depth,
          .a = {input_.pixel(first) + group * channels_ + first_row, 1},
          .b = {gradient_.pixel(first) + group * filters_, gradient_.stride},
          .b_panel_stride = kernels_.panel,
          .c = {partial_sums + sums_offset(group, split) + std::size_t{1} * first_row * columns_, columns_},
          .a_step = input_.stride,
          .accumulate = first > begin};
      if (window_ != Window{} || is_wide(input_)) {
        gather_patches(first, depth, group, first_row, first_row + rows, patches);
        product.a.data = patches;
        product.a_step = patch_stride();
      }
      if (is_wide(gradient_)) {
        pack_panels(product.b, depth, panels);
        product.b = {panels, kernels_.panel};
        product.b_panel_stride = kDepth * kernels_.panel;
      }
      kernels_.gemm(product);
    }
  }

  std::size_t totals_floats() const { return std::size_t{1} * filters_ * window_.taps(); }

  // Sums the splits for one input channel, and adds them to its weights in each filter.
  void finish(int input_channel, const float* partial_sums, float* totals, float* weight_gradients) const {
    const int group = input_channel / channels_, c = input_channel % channels_, taps = window_.taps();
    std::fill_n(totals, totals_floats(), 0.f);
    for (int tap = 0; tap < taps; ++tap) {
      for (int split = 0; split < splits_; ++split) {
        const float* sums =
            partial_sums + sums_offset(group, split) + (std::size_t{1} * tap * channels_ + c) * columns_;
        for (int f = 0; f < filters_; ++f) totals[std::size_t{1} * f * taps + tap] += sums[f];
      }
    }
    for (std::size_t f = 0; std::cmp_less(f, filters_); ++f) {
      float* const window = weight_gradients + ((group * filters_ + f) * channels_ + c) * taps;
      __builtin_prefetch(window + 8 * std::size_t{1} * rows_, 1);
      for (int tap = 0; tap < taps; ++tap) window[tap] += totals[f * taps + tap];
    }
  }

 private:
  // Pixels this far apart would crowd a few sets of the cache.
  static bool is_wide(In view) { return view.stride > 48; }

  // An odd number of cache lines.
  int patch_stride() const { return round_up(block_rows_ + kPiece, 32) + 16; }

  std::size_t sums_offset(int group, int split) const {
    return (std::size_t{1} * group * splits_ + split) * rows_ * columns_;
  }

  void gather_patches(std::int64_t first, int depth, int group, int first_row, int end_row,
                      float* patches) const {
    const Shape out = gradient_.shape;
    for (int row = first_row; row < end_row;) {
      const int tap = row / channels_, c = row % channels_, count = std::min(channels_ - c, end_row - row);
      const int u = tap / window_.x.size, v = tap % window_.x.size;
      int x = static_cast<int>(first % out.w), y = static_cast<int>(first / out.w % out.h);
      int n = static_cast<int>(first / out.w / out.h);
      for (int i = 0; i < depth; ++i) {
        float* const target = patches + i * patch_stride() + row - first_row;
        const int source_y = window_.y.source(y, u), source_x = window_.x.source(x, v);
        if (source_y >= 0 && source_y < input_.shape.h && source_x >= 0 && source_x < input_.shape.w) {
          copy_in_pieces(input_.pixel(n, source_y, source_x) + group * channels_ + c, target, count);
        } else {
          std::fill_n(target, count, 0.f);
        }
        if (++x < out.w) continue;
        x = 0;
        if (++y == out.h) y = 0, ++n;
      }
      row += count;
    }
  }

  void pack_panels(Rows<const float> gradients, int depth, float* panels) const {
    const int panel = kernels_.panel;
    for (int i = 0; i < depth; ++i) {
      for (int f = 0; f < filters_; f += panel) {
        copy_in_pieces(gradients.data + i * gradients.stride + f, panels + f * kDepth + i * panel,
                       std::min(panel, filters_ - f));
      }
    }
  }

  Window window_;
  In input_, gradient_;
  const KernelSet& kernels_;
  int groups_, channels_, filters_, rows_, columns_;  // Of one group.
  int block_rows_, blocks_, splits_;
  std::int64_t split_pixels_;
};

}  // namespace

void add_weight_gradient(const Convolution& op, In input, In gradient, float* weight_gradients,
                         Buffer& partial_sums, Workspace& workspace) {
  const WeightGradientGemm product(op, input, gradient, workspace.kernels());
  if (partial_sums.size() < product.partial_floats()) partial_sums = Buffer(product.partial_floats());
  workspace.for_each(product.tasks(), product.scratch_floats(), [&](std::int64_t task, int, float* scratch) {
    product.multiply(task, partial_sums.data(), scratch);
  });
  workspace.for_each(input.shape.c, product.totals_floats(), [&](std::int64_t channel, int, float* scratch) {
    product.finish(static_cast<int>(channel), partial_sums.data(), scratch, weight_gradients);
  });
}

}  // namespace duskdet::cpu
