// A bf16 convolution at stride 1 that gathers no windows.
//
// Think of the padded input as one long row of pixels. Each tap then lies at a fixed distance from its
// window's first, so a band of that row is rounded once and multiplied where it lies. The windows that start
// in the padding are computed too, and thrown away.
#include <algorithm>
#include <vector>

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/shared_blocks.h"

namespace duskdet::cpu {
namespace {

constexpr int kMaxWindows = 256;  // In a block. Their sums for one panel stay in L1.

// One row's padding after it is the next row's before it.
int pitch_of(const Axis& axis, int input, int output) {
  return std::max(input + std::max(axis.pad_before, axis.pad_after), output);
}

class BandConvolution {
 public:
  BandConvolution(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                  Workspace& workspace)
      : op_(op),
        layout_(op.filters.layout),
        input_(input),
        output_(output),
        workspace_(workspace),
        pitch_{pitch_of(op.window.x, input.shape.w, output.shape.w),
               pitch_of(op.window.y, input.shape.h, output.shape.h)},
        windows_((std::int64_t{output.shape.n - 1} * pitch_.height + output.shape.h - 1) * pitch_.width +
                 output.shape.w),
        block_windows_(
            round_up(static_cast<int>(ceil_div(windows_, ceil_div<std::int64_t>(windows_, kMaxWindows))),
                     workspace.kernels().bf16.tile_rows)),
        depth_(layout_.depth_of(layout_.channels)),
        stride_(spread(depth_)) {
    const auto [y, x] = op.window;
    for (int u = 0; u < y.size; ++u) {
      for (int v = 0; v < x.size; ++v)
        taps_.push_back((std::ptrdiff_t{u} * y.dilation * pitch_.width + v * x.dilation) * stride_);
    }
  }

  void run() const {
    const std::ptrdiff_t band_floats = block_windows_ * stride_ + taps_.back();
    share_blocks(
        workspace_, ceil_div<std::int64_t>(windows_, block_windows_), layout_.bundle_panels(),
        band_floats + block_windows_ * layout_.panel,
        [&](std::int64_t block, int, float* band) {
          fill_band(block * block_windows_, band_floats / stride_, band);
        },
        [&](std::int64_t block, int panel, int thread, float* band) {
          compute_panel(block * block_windows_, panel, band, band + band_floats,
                        workspace_.prefetch_list(thread));
        });
  }

 private:
  // Of the places [first, first + count) of the long row, calls body(index among them, pixel, pixels) for
  // each run that lies in a map whose corner is at `corner`.
  template <class Body>
  void for_each_run(std::int64_t first, std::int64_t count, Shape map, Size corner, const Body& body) const {
    const std::int64_t begin = first - std::int64_t{corner.height} * pitch_.width - corner.width,
                       end = begin + count;
    for (std::int64_t row = std::max<std::int64_t>(begin, 0) / pitch_.width; row * pitch_.width < end;
         ++row) {
      const std::int64_t image = row / pitch_.height, y = row % pitch_.height, start = row * pitch_.width;
      const std::int64_t from = std::max(start, begin), to = std::min(start + map.w, end);
      if (image < map.n && y < map.h && from < to)
        body(from - begin, (image * map.h + y) * map.w + from - start, static_cast<int>(to - from));
    }
  }

  void fill_band(std::int64_t first, std::int64_t count, float* band) const {
    float* filled = band;
    for_each_run(first, count, input_.shape, {op_.window.x.pad_before, op_.window.y.pad_before},
                 [&](std::int64_t index, std::int64_t pixel, int pixels) {
                   std::fill(filled, band + index * stride_, 0.f);
                   workspace_.kernels().round_to_pairs({input_.pixel(pixel), input_.stride},
                                                       {band + index * stride_, stride_}, pixels,
                                                       layout_.channels, depth_);
                   filled = band + (index + pixels) * stride_;
                 });
    std::fill(filled, band + count * stride_, 0.f);
  }

  void compute_panel(std::int64_t first, int panel, const float* band, float* sums,
                     PrefetchList& ahead) const {
    const KernelSet& kernels = workspace_.kernels();
    const int filter = panel * layout_.panel, filters = std::min(layout_.panel, layout_.filters - filter);
    const int windows = static_cast<int>(std::min<std::int64_t>(block_windows_, windows_ - first));
    const auto weights_of = [&](int index) {
      return op_.filters.weights + index % layout_.bundle_panels() * layout_.panel_floats();
    };
    ahead.clear();
    ahead.add(weights_of(panel + 1), static_cast<std::ptrdiff_t>(layout_.panel_floats()));
    kernels.bf16.gemm({.rows = windows,
                       .columns = filters,
                       .depth = depth_,
                       .a = {band, stride_},
                       .b = {weights_of(panel), layout_.panel},
                       .c = {sums, layout_.panel},
                       .runs = layout_.taps,
                       .run_offsets = taps_.data(),
                       .bias = op_.filters.bias ? op_.filters.bias + filter : nullptr,
                       .prefetch = ahead.all()});
    for_each_run(first, windows, output_.shape, {}, [&](std::int64_t index, std::int64_t pixel, int pixels) {
      kernels.element_wise({pixels,
                            filters,
                            {sums + index * layout_.panel, layout_.panel},
                            {output_.pixel(pixel) + filter, output_.stride},
                            op_.epilogue_at(pixel, filter)});
    });
  }

  const PackedConvolution& op_;
  const FilterLayout& layout_;
  const HostView<const float> input_;
  const HostView<float> output_;
  Workspace& workspace_;
  const Size pitch_;  // Places from one row to the next, and rows from one image to the next.
  const std::int64_t windows_;
  const int block_windows_, depth_;
  const std::ptrdiff_t stride_;  // Floats from one place of a band to the next.
  std::vector<std::ptrdiff_t> taps_;
};

}  // namespace

// Wide or dilated windows would make the band far longer than its block.
bool suits_band(const Window& window, const FilterLayout& layout, Shape output) {
  return layout.kind == FilterLayout::Kind::kDirectBf16 && window.x.stride == 1 && window.y.stride == 1 &&
         window.y.size > 1 &&
         std::int64_t{window.y.reach() - 1} * (output.w + window.x.reach()) <= 2 * kMaxWindows;
}

void convolve_band(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                   Workspace& workspace) {
  BandConvolution(op, input, output, workspace).run();
}

}  // namespace duskdet::cpu
