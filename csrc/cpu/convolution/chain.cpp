#include "cpu/convolution/chain.h"

#include <algorithm>
#include <utility>

namespace duskdet::cpu {
namespace {

using Kind = FilterLayout::Kind;

// Floats of weights in one link, which are read again for every row. Processors with AMX have 2 MB of L2, and
// gain most from a ring, which needs no gathering.
constexpr std::size_t kMaxWeights = 32 * 1024;
constexpr std::size_t kMaxStreamedWeights = 160 * 1024;
constexpr int kCachedMaps = 256 * 1024;  // Floats of input and output that are not worth prefetching.
constexpr int kMinWidth = 8;             // For a row to fill a register tile.

// The pixels of a padded row that its windows cover.
int covered_width(const Axis& axis, int outputs) { return (outputs - 1) * axis.stride + axis.reach(); }

void copy_pixels(Rows<const float> source, Rows<float> target, int pixels, int channels) {
  if (source.stride == target.stride) {
    std::copy_n(source.data, (pixels - 1) * source.stride + channels, target.data);
    return;
  }
  for (int x = 0; x < pixels; ++x)
    std::copy_n(source.data + x * source.stride, channels, target.data + x * target.stride);
}

}  // namespace

bool suits_chain(const FilterLayout& layout, Shape output) {
  if (layout.kind == Kind::kDepthwise) return true;
  // Groups make so little use of a gathered window that a ring pays even if their weights stream.
  const std::size_t max_floats = layout.on_tiles || layout.groups > 1 ? kMaxStreamedWeights : kMaxWeights;
  return !layout.is_winograd() && layout.floats() <= max_floats && output.w >= kMinWidth;
}

bool prefers_chain(const Window& window, const FilterLayout& layout, Shape output) {
  return layout.kind == Kind::kDepthwise || (suits_chain(layout, output) && !is_pointwise(window));
}

Chain::Chain(std::vector<Link> links, HostView<const float> input, HostView<float> output,
             Workspace& workspace)
    : links_(std::move(links)), input_(input), output_(output), workspace_(workspace) {
  const int lanes = workspace.kernels().lanes;
  int tags = 0, offsets = 0, widest = 0;
  for (std::size_t i = 0; i < links_.size(); ++i) {
    const auto* convolution = std::get_if<PackedConvolution>(&links_[i].op);
    Ring ring{.shape = i == 0 ? input.shape : links_[i - 1].output,
              .window = std::visit([](const auto& op) { return op.window; }, links_[i].op),
              .bf16 = convolution && convolution->filters.layout.is_bf16(),
              .pixel_stride = input.stride,
              .offset = scratch_floats_,
              .first_tag = tags,
              .first_offset = offsets};
    if (i > 0 || ring.bf16 || (convolution && !is_pointwise(ring.window))) {
      // A first layer's few channels are packed tightly: a row of its taps is then one run of values.
      const bool tight = i == 0 && convolution->filters.layout.kind == Kind::kDirect;
      ring.pixel_stride = tight ? ring.shape.c : round_up(ring.shape.c, lanes);
      if (ring.bf16) ring.pixel_stride = convolution->filters.layout.depth_of(ring.shape.c);
      ring.slots = std::min(ring.window.y.reach(), ring.shape.h);
      if (convolution) {
        ring.pad_before = ring.window.x.pad_before;
        ring.pad_after =
            std::max(covered_width(ring.window.x, links_[i].output.w) - ring.pad_before - ring.shape.w, 0);
      }
      ring.row_floats = round_up<std::ptrdiff_t>(
          std::ptrdiff_t{ring.pad_before + ring.shape.w + ring.pad_after} * ring.pixel_stride, kLineFloats);
      scratch_floats_ += (ring.slots + 1) * ring.row_floats;
      ring.staging_offset = scratch_floats_;
      if (ring.bf16) {
        // The last register tile of a row may read on into this.
        const std::ptrdiff_t overrun =
            std::ptrdiff_t{workspace.kernels().bf16.tile_rows} * ring.window.x.stride * ring.pixel_stride;
        scratch_floats_ += round_up<std::ptrdiff_t>(std::max(2 * ring.row_floats, overrun), kLineFloats);
      }
    }
    tags += ring.slots;
    offsets += ring.window.taps();
    widest = std::max(widest, ring.shape.w);
    rings_.push_back(ring);
  }
  for (std::size_t i = links_.size(); i-- > 0;) {
    const auto* convolution = std::get_if<PackedConvolution>(&links_[i].op);
    if (convolution && convolution->filters.layout.kind != Kind::kDepthwise) products_ += input_step_;
    input_step_ = std::min(input_step_ * rings_[i].window.y.stride, input.shape.h);
  }
  if (input.shape.values() + output.shape.values() < kCachedMaps) products_ = 0;
  spare_offset_ = scratch_floats_;
  scratch_floats_ += widest * lanes;
  // The spare entries keep the arrays of two threads off one cache line.
  workers_.resize(workspace.threads(), {.tags = std::vector<std::int64_t>(tags + kLineFloats),
                                        .offsets = std::vector<std::ptrdiff_t>(offsets + kLineFloats)});
}

void Chain::run() {
  for (Worker& worker : workers_) worker.started = false;
  const Shape shape = output_.shape;
  const std::int64_t rows = std::int64_t{shape.n} * shape.h;
  workspace_.for_each(rows, scratch_floats_, [&](std::int64_t row, int thread, float* scratch) {
    Worker& worker = workers_[thread];
    if (!worker.started) start(worker, scratch);
    worker.ahead = &workspace_.prefetch_list(thread);
    prefetch_row(row + 1, *worker.ahead);
    const Rows<float> target{output_.pixel(row * shape.w), output_.stride};
    compute_row(worker, links_.size() - 1, static_cast<int>(row / shape.h), static_cast<int>(row % shape.h),
                target);
  });
}

// Lists a row of the output, and the rows of the input that it is the first to need.
void Chain::prefetch_row(std::int64_t row, PrefetchList& ahead) const {
  ahead.clear();
  const Shape in = input_.shape, out = output_.shape;
  if (products_ > 0 && row % out.h > 0) {
    int last = static_cast<int>(row % out.h);
    for (std::size_t i = rings_.size(); i-- > 0;) {
      const Axis& axis = rings_[i].window.y;
      last = std::clamp(axis.source(last, axis.size - 1), 0, rings_[i].shape.h - 1);
    }
    const int first = std::max(last + 1 - input_step_, 0);
    ahead.add({input_.pixel(static_cast<int>(row / out.h), first, 0), input_.stride},
              (last + 1 - first) * in.w, in.c);
    ahead.add({output_.pixel(row * out.w), output_.stride}, out.w, out.c);
  }
  ahead.split_into(std::max(products_, 1));
}

// Empties the rings and writes their padding.
void Chain::start(Worker& worker, float* scratch) const {
  worker.started = true;
  worker.scratch = scratch;
  std::ranges::fill(worker.tags, -1);
  for (const Ring& ring : rings_) {
    float* row = scratch + ring.offset;
    const std::ptrdiff_t stride = ring.pixel_stride;
    for (int slot = 0; slot < ring.slots; ++slot, row += ring.row_floats) {
      std::fill_n(row, ring.pad_before * stride, 0.f);
      std::fill_n(row + (ring.pad_before + ring.shape.w) * stride, ring.pad_after * stride, 0.f);
    }
    if (ring.window.y.pad_before > 0 || ring.window.y.pad_after > 0) std::fill_n(row, ring.row_floats, 0.f);
  }
}

// Makes a row of a link's input ready. Returns its offset from the start of the ring, or of the chain's
// input.
std::ptrdiff_t Chain::fetch_row(Worker& worker, std::size_t link, int image, int y) const {
  const Ring& ring = rings_[link];
  if (y < 0 || y >= ring.shape.h) return ring.slots * ring.row_floats;
  const std::int64_t row = std::int64_t{image} * ring.shape.h + y;
  if (ring.slots == 0) return row * ring.shape.w * input_.stride;
  const int slot = y % ring.slots;
  if (std::exchange(worker.tags[ring.first_tag + slot], row) != row) {
    const std::ptrdiff_t stride = ring.pixel_stride;
    fill_slot(worker, link, image, y,
              {worker.scratch + ring.offset + slot * ring.row_floats + ring.pad_before * stride, stride});
  }
  return slot * ring.row_floats;
}

void Chain::fill_slot(Worker& worker, std::size_t link, int image, int y, Rows<float> slot) const {
  const Ring& ring = rings_[link];
  Rows<const float> source;
  if (link == 0) {
    source = {input_.pixel(image, y, 0), input_.stride};
    if (!ring.bf16) return copy_pixels(source, slot, ring.shape.w, ring.shape.c);
  } else {
    if (!ring.bf16) return compute_row(worker, link - 1, image, y, slot);
    const Rows<float> staging{worker.scratch + ring.staging_offset, 2 * slot.stride};
    compute_row(worker, link - 1, image, y, staging);
    source = {staging.data, staging.stride};
  }
  workspace_.kernels().round_to_pairs(source, slot, ring.shape.w, ring.shape.c, ring.pixel_stride);
}

void Chain::compute_row(Worker& worker, std::size_t link, int image, int y, Rows<float> target) const {
  const KernelSet& kernels = workspace_.kernels();
  const Ring& ring = rings_[link];
  const Window& window = ring.window;
  const Shape out = links_[link].output;
  const Rows<const float> source{ring.slots > 0 ? worker.scratch + ring.offset : input_.data,
                                 ring.pixel_stride};
  std::ptrdiff_t* const offsets = worker.offsets.data() + ring.first_offset;
  int runs = 0;

  const auto* op = std::get_if<PackedConvolution>(&links_[link].op);
  if (!op) {
    const int first = window.y.source(y, 0), end = std::min(first + window.y.size, ring.shape.h);
    for (int row = std::max(first, 0); row < end; ++row)
      offsets[runs++] = fetch_row(worker, link, image, row);
    kernels.max_pool({out.w, out.c, ring.shape.w, window.x, source, runs, offsets, target,
                      worker.scratch + spare_offset_});
    return;
  }

  const auto& [layout, weights, bias] = op->filters;
  const bool whole_rows =
      layout.kind == Kind::kDepthwise ||
      (layout.bundles() == 1 && source.stride == layout.depth_of(ring.shape.c) && window.x.dilation == 1);
  for (int u = 0; u < window.y.size; ++u) {
    const std::ptrdiff_t row = fetch_row(worker, link, image, window.y.source(y, u));
    for (int v = 0; v < (whole_rows ? 1 : window.x.size); ++v)
      offsets[runs++] = row + v * window.x.dilation * source.stride;
  }
  const std::int64_t pixel = (std::int64_t{image} * out.h + y) * out.w;
  if (layout.kind == Kind::kDepthwise) {
    kernels.depthwise({out.w, out.c, window, source, offsets, weights, bias, target, op->epilogue_at(pixel)});
    return;
  }
  const auto gemm = ring.bf16 ? kernels.bf16.gemm : kernels.gemm;
  const std::ptrdiff_t panel_floats = layout.panel_floats();
  const int bundle_channels = layout.bundle_channels(), bundle_filters = layout.bundle_filters();
  Gemm call{.rows = out.w,
            .b_panel_stride = panel_floats,
            .runs = runs,
            .run_offsets = offsets,
            .prefetch = worker.ahead->next()};
  for (int bundle = 0, channel = 0, filter = 0; filter < out.c;
       ++bundle, channel += bundle_channels, filter += bundle_filters) {
    call.columns = std::min(bundle_filters, out.c - filter);
    call.depth =
        layout.depth_of(std::min(bundle_channels, ring.shape.c - channel)) * (whole_rows ? window.x.size : 1);
    call.a = {source.data + channel, source.stride * window.x.stride};
    call.b = {bundle == 0 ? weights : call.b.data + layout.bundle_panels() * panel_floats, layout.panel};
    call.c = {target.data + filter, target.stride};
    call.bias = bias ? bias + filter : nullptr;
    call.epilogue = op->epilogue_at(pixel, filter);
    gemm(call);
    call.prefetch = {};
  }
}

}  // namespace duskdet::cpu
