// Convolution as a matrix product. Each task takes a block of pixels and a range of filters.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/convolution/convolution.h"

namespace duskdet::cpu {
namespace {

constexpr int kMaxDepth = 512;           // Of one pass over a block, so that a panel of weights stays in L1.
constexpr int kBlockFloats = 48 * 1024;  // Of a block's inputs in one pass, so that they stay in L2.
constexpr int kMaxRows = 192;
constexpr int kCachedWeights = 32 * 1024;  // So few floats stay in L2 as well, and blocks can be small.
constexpr int kCachedRows = 48;
constexpr int kTasksPerThread = 4;
constexpr int kTileGrowth = 4;  // Of passes and blocks on AMX, which reads both from a large L2 anyway.

class DirectConvolution {
 public:
  DirectConvolution(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                    Workspace& workspace)
      : op_(op),
        layout_(op.filters.layout),
        input_(input),
        output_(output),
        workspace_(workspace),
        cached_(std::cmp_less_equal(layout_.floats(), kCachedWeights)),
        bf16_(layout_.is_bf16()),
        gathers_(bf16_ || !is_pointwise(op.window)) {
    const std::int64_t depth = std::int64_t{layout_.taps} * layout_.depth_of(layout_.bundle_channels()),
                       pixels = output.shape.pixels();
    const int growth = layout_.on_tiles ? kTileGrowth : 1;
    pass_depth_ = round_up(
        static_cast<int>(ceil_div(depth, ceil_div<std::int64_t>(depth, kMaxDepth * growth))), kLineFloats);
    blocks_ = ceil_div<std::int64_t>(
        pixels, cached_ ? kCachedRows : std::min(kBlockFloats * growth / pass_depth_, kMaxRows));
    block_rows_ = round_up(static_cast<int>(ceil_div(pixels, blocks_)),
                           bf16_ ? workspace.kernels().bf16.tile_rows : workspace.kernels().tile_rows);
    blocks_ = ceil_div<std::int64_t>(pixels, block_rows_);
    // With few blocks the filters are shared out too, but sparingly if each part must gather the block anew.
    const int threads = workspace.threads();
    if (threads > 1 && blocks_ * layout_.bundles() < 2 * kTasksPerThread * threads) {
      parts_ = std::min(gathers_ ? threads : threads * kTasksPerThread, layout_.bundle_panels());
    }
  }

  void run() const {
    const std::size_t scratch_floats = gathers_ ? block_rows_ * gathered_stride() : 0;
    const std::int64_t tasks = layout_.bundles() * parts_ * blocks_;
    workspace_.for_each(tasks, scratch_floats, [&](std::int64_t index, int thread, float* scratch) {
      const Task task = task_at(index);
      if (task.filters <= 0) return;  // The last bundle may have fewer panels than parts.
      for (std::int64_t k = 0; k < task.depth; k += pass_depth_)
        run_pass(task, static_cast<int>(k), scratch, workspace_.prefetch_list(thread));
    });
  }

 private:
  struct Task {
    std::int64_t pixel;
    int rows, channel, channels, filter, filters, depth;
    const float* weights;  // Of its first filter.
  };

  Task task_at(std::int64_t index) const {
    const int bundle = static_cast<int>(index / blocks_ / parts_),
              part = static_cast<int>(index / blocks_ % parts_);
    const std::int64_t pixel = index % blocks_ * block_rows_, panels = layout_.bundle_panels();
    const int first_panel = static_cast<int>(panels * part / parts_),
              end_panel = static_cast<int>(panels * (part + 1) / parts_);
    const int channel = bundle * layout_.bundle_channels(), base = bundle * layout_.bundle_filters();
    const int channels = std::min(layout_.bundle_channels(), layout_.channels - channel);
    const int end = std::min({end_panel * layout_.panel, layout_.bundle_filters(), layout_.filters - base});
    return {pixel,
            rows_from(pixel),
            channel,
            channels,
            base + first_panel * layout_.panel,
            end - first_panel * layout_.panel,
            layout_.taps * layout_.depth_of(channels),
            op_.filters.weights + (bundle * panels + first_panel) * layout_.panel_floats()};
  }

  int rows_from(std::int64_t pixel) const {
    return static_cast<int>(std::min<std::int64_t>(block_rows_, output_.shape.pixels() - pixel));
  }

  // Not a power of two, so that the rows of a tile fall into different cache sets.
  int gathered_stride() const { return pass_depth_ + kLineFloats; }

  const float* weights_at(const Task& task, int filter, std::ptrdiff_t k) const {
    return task.weights + filter / layout_.panel * layout_.panel_floats() + k * layout_.panel;
  }

  // Adds the products from depth `k` on.
  void run_pass(const Task& task, int k, float* scratch, PrefetchList& ahead) const {
    Gemm call{.rows = task.rows,
              .depth = std::min(pass_depth_, task.depth - k),
              .b_panel_stride = static_cast<std::ptrdiff_t>(layout_.panel_floats()),
              .accumulate = k > 0};
    if (gathers_) {
      gather(task, k, call.depth, scratch);
      call.a = {scratch, gathered_stride()};
    } else {
      call.a = {input_.pixel(task.pixel) + task.channel + k, input_.stride};
    }
    const bool last = k + call.depth == task.depth;
    for (int f = 0; f < task.filters; f += call.columns) {
      call.columns = cached_ ? task.filters : std::min(layout_.panel, task.filters - f);
      call.b = {weights_at(task, f, k), layout_.panel};
      call.c = {output_.pixel(task.pixel) + task.filter + f, output_.stride};
      if (op_.filters.bias) call.bias = op_.filters.bias + task.filter + f;
      ahead.clear();
      if (!cached_) {
        const bool wraps = f + call.columns == task.filters;
        const int next_k = !wraps ? k : last ? 0 : k + call.depth;
        const float* next = weights_at(task, wraps ? 0 : f + call.columns, next_k);
        if (bf16_ && !layout_.on_tiles) {
          call.next_b = next;
        } else {
          ahead.add(next, std::min(pass_depth_, task.depth - next_k) * layout_.panel);
        }
      }
      if (last) {
        call.epilogue = op_.epilogue_at(task.pixel, task.filter + f);
        prefetch_pixels(task, f, f + call.columns, ahead);
      }
      call.prefetch = ahead.all();
      (bf16_ ? workspace_.kernels().bf16.gemm : workspace_.kernels().gemm)(call);
    }
  }

  // Each range of filters fetches its share of the next block's pixels.
  void prefetch_pixels(const Task& task, int first_filter, int end_filter, PrefetchList& ahead) const {
    const std::int64_t next = task.pixel + task.rows, rows = rows_from(next);
    const std::int64_t first = next + rows * first_filter / task.filters,
                       count = next + rows * end_filter / task.filters - first;
    if (is_pointwise(op_.window) && task.depth <= pass_depth_)
      ahead.add({input_.pixel(first) + task.channel, input_.stride}, count, task.channels);
    if (op_.epilogue.residual.data)
      ahead.add(op_.epilogue_at(first, task.filter).residual, count, task.filters);
    ahead.add({output_.pixel(first) + task.filter, output_.stride}, count, task.filters);
  }

  // Copies values [first, first + count) of each pixel's window, in the order tap, channel, into a row.
  void gather(const Task& task, int first, int count, float* target) const {
    const Window& window = op_.window;
    if (is_pointwise(window)) {
      return workspace_.kernels().round_to_pairs({input_.pixel(task.pixel) + 2 * first, input_.stride},
                                                 {target, gathered_stride()}, task.rows,
                                                 std::min(2 * count, task.channels - 2 * first), count);
    }
    const Shape in = input_.shape, out = output_.shape;
    const int tap_depth = layout_.depth_of(task.channels);
    const int first_tap = first / tap_depth, first_u = first_tap / window.x.size,
              first_v = first_tap % window.x.size;
    int x = static_cast<int>(task.pixel % out.w), y = static_cast<int>(task.pixel / out.w % out.h),
        n = static_cast<int>(task.pixel / out.w / out.h);
    for (int row = 0; row < task.rows; ++row, target += gathered_stride()) {
      for (int done = 0, u = first_u, v = first_v, c = first - first_tap * tap_depth; done < count; c = 0) {
        const int length = std::min(tap_depth - c, count - done);
        const int source_y = window.y.source(y, u), source_x = window.x.source(x, v);
        if (source_y < 0 || source_y >= in.h || source_x < 0 || source_x >= in.w) {
          std::memset(target + done, 0, length * sizeof(float));
        } else if (const float* source = input_.pixel(n, source_y, source_x) + task.channel; bf16_) {
          workspace_.kernels().round_to_pairs({source + 2 * c}, {target + done}, 1,
                                              std::min(2 * length, task.channels - 2 * c), length);
        } else {
          std::memcpy(target + done, source + c, length * sizeof(float));
        }
        done += length;
        if (++v == window.x.size) v = 0, ++u;
      }
      if (++x == out.w) x = 0, ++y;
      if (y == out.h) y = 0, ++n;
    }
  }

  const PackedConvolution& op_;
  const FilterLayout& layout_;
  const HostView<const float> input_;
  const HostView<float> output_;
  Workspace& workspace_;
  const bool cached_, bf16_, gathers_;
  int pass_depth_, block_rows_, parts_ = 1;
  std::int64_t blocks_;
};

}  // namespace

void convolve_direct(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                     Workspace& workspace) {
  DirectConvolution(op, input, output, workspace).run();
}

}  // namespace duskdet::cpu
