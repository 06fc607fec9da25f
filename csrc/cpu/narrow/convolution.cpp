#include "cpu/narrow/convolution.h"

#include <algorithm>
#include <utility>

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/shared_blocks.h"

namespace duskdet::cpu {
namespace {

// A band should stay in L1 beside light weights. Heavy ones are read anew for each band, which may then fill
// a good part of L2.
constexpr std::ptrdiff_t kMinBandBytes = 24 << 10, kMaxBandBytes = 256 << 10;
constexpr int kTasksPerThread = 4;
constexpr std::ptrdiff_t kCachedMapBytes = 768 << 10;  // Of input and output, for each thread.
constexpr std::ptrdiff_t kLineBytes = kLineFloats * sizeof(float);

TypedRows rows_from(const ValueView& view, std::int64_t pixel, int channel = 0) {
  return {view.pixel(pixel) + channel * bytes_of(view.type.element), view.pixel_bytes(), view.type};
}

void add_pixels(PrefetchList& ahead, const ValueView& view, std::int64_t first, std::int64_t count) {
  constexpr int kSize = sizeof(float);
  ahead.add({reinterpret_cast<const float*>(view.pixel(first)), view.pixel_bytes() / kSize}, count,
            ceil_div(view.shape.c * bytes_of(view.type.element), kSize));
}

}  // namespace

NarrowConvolution::NarrowConvolution(const Convolution& op, const NarrowFilters& filters,
                                     TypedOperands operands, bool pool, Workspace& workspace)
    : op_(op),
      filters_(filters),
      operands_(std::move(operands)),
      workspace_(workspace),
      in_(operands_.inputs[0].shape),
      out_(operands_.output.shape),
      pool_side_(pool ? 2 : 1),
      in_place_(operands_.inputs[0].holds_bytes() && is_pointwise(op.window) && !filters.product().on_tiles &&
                !filters.product().signed_input),
      pixel_bytes_(in_place_ ? operands_.inputs[0].stride : in_.c * bytes_of(filters.input_type().element)),
      // One row's padding after it is the next row's before it.
      row_bytes_(pixel_bytes_ * (in_.w + std::max(op.window.x.pad_before, op.window.x.pad_after))),
      block_rows_(choose_block_rows()) {
  list_offsets();
}

int NarrowConvolution::choose_block_rows() const {
  const std::ptrdiff_t band_bytes =
      std::clamp<std::ptrdiff_t>(filters_.bytes(), kMinBandBytes, kMaxBandBytes);
  const std::ptrdiff_t bytes = row_bytes_ * op_.window.y.stride * pool_side_ * out_.h;
  const int threads = workspace_.threads();
  std::int64_t blocks = std::max<std::int64_t>(
      ceil_div(bytes, band_bytes), ceil_div(kTasksPerThread * threads, filters_.panels() * out_.n));
  if (blocks > 1 && out_.n == 1) blocks = round_up<std::int64_t>(blocks, threads);
  return static_cast<int>(ceil_div<std::int64_t>(out_.h, blocks));
}

void NarrowConvolution::list_offsets() {
  const auto [y, x] = op_.window;
  for (int row = 0; row < block_rows_ && !filters_.product().on_tiles; ++row) {
    for (int column = 0; column < out_.w; ++column) {
      for (int i = 0; i < pool_side_ * pool_side_; ++i) {
        window_offsets_.push_back((row * pool_side_ + i / pool_side_) * y.stride * row_bytes_ +
                                  (column * pool_side_ + i % pool_side_) * x.stride * pixel_bytes_);
      }
    }
  }
  for (int u = 0; u < y.size; ++u) {
    for (int v = 0; v < x.size; v += filters_.taps_in_run())
      run_offsets_.push_back(u * y.dilation * row_bytes_ + v * x.dilation * pixel_bytes_);
  }
}

std::int64_t NarrowConvolution::blocks() const {
  return std::int64_t{out_.n} * ceil_div(out_.h, block_rows_);
}

NarrowConvolution::Block NarrowConvolution::block_at(std::int64_t index) const {
  const int blocks = ceil_div(out_.h, block_rows_),
            first_row = static_cast<int>(index % blocks) * block_rows_;
  const int rows = std::min(block_rows_, out_.h - first_row);
  const Axis& y = op_.window.y;
  return {static_cast<int>(index / blocks), first_row, rows, y.source(first_row * pool_side_, 0),
          (rows * pool_side_ - 1) * y.stride + y.reach()};
}

// With the last row's padding, and a line for what is written or multiplied by zero beyond that.
std::ptrdiff_t NarrowConvolution::band_bytes(Block block) const {
  return block.input_rows * row_bytes_ + op_.window.x.pad_before * pixel_bytes_ + kLineBytes;
}

void NarrowConvolution::run() const {
  const std::ptrdiff_t spare_windows = filters_.product().on_tiles ? workspace_.kernels().lanes : 0;
  const std::ptrdiff_t scratch_bytes =
      in_place_ ? 0
                : band_bytes(block_at(0)) + spare_windows * pool_side_ * op_.window.x.stride * pixel_bytes_;
  share_blocks(
      workspace_, blocks(), filters_.panels(), ceil_div<std::size_t>(scratch_bytes, sizeof(float)),
      [&](std::int64_t index, int thread, float* scratch) {
        if (!in_place_) fill_band(block_at(index), reinterpret_cast<std::byte*>(scratch));
        list_pixels(index + 1, workspace_.prefetch_list(thread));
      },
      [&](std::int64_t index, int panel, int thread, float* scratch) {
        multiply(index, panel, reinterpret_cast<std::byte*>(scratch),
                 workspace_.prefetch_list(thread).next());
      });
}

void NarrowConvolution::fill_band(Block block, std::byte* band) const {
  const ValueView& input = operands_.inputs[0];
  const bool as_one = input.stride == in_.c && !filters_.factors(),
             to_signed = filters_.product().signed_input;
  const auto zero = static_cast<std::byte>(filters_.input_type().zero_point - (to_signed ? 128 : 0));
  const int first = block.first_input_row;
  std::byte* filled = band;
  for (int y = std::max(first, 0); y < std::min(first + block.input_rows, in_.h); ++y) {
    std::byte* const target = band + (y - first) * row_bytes_ + op_.window.x.pad_before * pixel_bytes_;
    std::fill(filled, target, zero);
    workspace_.kernels().narrow.convert({as_one ? 1 : in_.w,
                                         as_one ? in_.w * in_.c : in_.c,
                                         rows_from(input, (std::int64_t{block.image} * in_.h + y) * in_.w),
                                         {target, pixel_bytes_, filters_.input_type()},
                                         filters_.factors(),
                                         to_signed});
    filled = target + in_.w * pixel_bytes_;
  }
  std::fill(filled, band + band_bytes(block), zero);
}

// Lists what a block reads and writes of maps that are too large for the cache.
void NarrowConvolution::list_pixels(std::int64_t index, PrefetchList& ahead) const {
  const ValueView &input = operands_.inputs[0], &output = operands_.output;
  const std::int64_t map_bytes = in_.pixels() * input.pixel_bytes() + out_.pixels() * output.pixel_bytes();
  ahead.clear();
  if (index < blocks() && blocks() >= kMinBlocksPerThread * workspace_.threads() &&
      map_bytes > kCachedMapBytes * workspace_.threads()) {
    const Block block = block_at(index);
    const int top = std::clamp(block.first_input_row, 0, in_.h),
              bottom = std::clamp(block.first_input_row + block.input_rows, 0, in_.h);
    const std::int64_t pixel = (std::int64_t{block.image} * out_.h + block.first_row) * out_.w;
    add_pixels(ahead, input, (std::int64_t{block.image} * in_.h + top) * in_.w, (bottom - top) * in_.w);
    if (operands_.inputs.size() > 1) add_pixels(ahead, operands_.inputs[1], pixel, block.rows * out_.w);
    add_pixels(ahead, output, pixel, block.rows * out_.w);
  }
  ahead.split_into(filters_.panels());
}

void NarrowConvolution::multiply(std::int64_t index, int panel, const std::byte* band,
                                 Prefetch prefetch) const {
  const Block block = block_at(index);
  const std::int64_t pixel = (std::int64_t{block.image} * out_.h + block.first_row) * out_.w;
  const int filter = filters_.first_filter(panel);
  NarrowGemm call = filters_.gemm(panel);
  call.height = block.rows;
  call.width = out_.w;
  call.a =
      in_place_
          ? operands_.inputs[0].pixel((std::int64_t{block.image} * in_.h + block.first_input_row) * in_.w)
          : band;
  call.y_step = pool_side_ * op_.window.y.stride * row_bytes_;
  call.x_step = pool_side_ * op_.window.x.stride * pixel_bytes_;
  call.window_offsets = window_offsets_.data();
  call.run_offsets = run_offsets_.data();
  if (panel + 1 < filters_.panels()) call.next_b = filters_.weights_of(panel + 1);
  call.prefetch = prefetch;
  call.epilogue.activation = op_.activation;
  call.epilogue.final_activation = op_.final_activation;
  if (operands_.inputs.size() > 1) call.epilogue.residual = rows_from(operands_.inputs[1], pixel, filter);
  call.epilogue.output = rows_from(operands_.output, pixel, filter);
  call.epilogue.pool = pool_side_ > 1;
  filters_.product().gemm(call);
}

}  // namespace duskdet::cpu
