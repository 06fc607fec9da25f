#include "inference/program.h"

#include <algorithm>
#include <optional>

#include "detection/postprocessor.h"
#include "inference/dependencies.h"
#include "inference/lowering.h"
#include "inference/value_types.h"
#include "ops/planar.h"
#include "runtime/timing.h"

namespace duskdet::cuda {
namespace {

// A step that writes where an independent one has just read must wait for it. So in a program that cannot
// fill the GPU with one kernel, a tensor's memory is used again only some steps after its last read.
constexpr int kReuseDelay = 4;
constexpr std::int64_t kMaxInputPixelsForReuseDelay = 1 << 20;

class GpuProgram final : public Program {
 public:
  GpuProgram(DeviceModel& model, Shape input, std::span<const ValueId> outputs)
      : model_(model),
        context_(model.context),
        schedule_(
            select_for_inference(model.folded.graph, input, outputs, {float_type_of(model.precision)})) {
    fuse_epilogues(schedule_);
    if (model.precision == Precision::kInt8) quantize_values(schedule_, model.folded.quantized);
    placements_ = alias_channels(schedule_, alignment_of(schedule_));
    steps_ = group_for_gpu(schedule_, context_.properties(), model.chooser.features(),
                           model.chooser.family() != KernelFamily::kCudnn);
    placements_[0].stride = only_stems_read_input() ? kStemChannels : round_up(input.c, kChannelRun);
    place_tensors();
    lowered_ = lower(model, schedule_, steps_, tensors_);
    model.forget_overflow();
  }

  void forward(std::span<const float> input, std::span<const std::span<float>> outputs) override {
    const Context::Scope scope(context_);
    std::size_t max_values = input.size();
    for (const std::span<float> output : outputs) max_values = std::max(max_values, output.size());
    reserve(context_, model_.planar, max_values * sizeof(float));
    import(input);
    network().launch(context_);
    const auto planar = model_.planar.in<float>(context_);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      export_planar(tensors_[schedule_.outputs[i]], planar).enqueue(context_.stream());
      download(context_, planar, outputs[i]);
    }
    context_.synchronize();
    model_.refuse_if_overflowed();
  }

  std::vector<Detections> detect(const NetworkInput& source, const DecodeOptions& options) override {
    const Context::Scope scope(context_);
    const auto* input = std::get_if<std::span<const float>>(&source);
    if (!postprocessor_) {
      std::vector<Tensor> head_inputs;
      for (const ValueId output : schedule_.outputs) head_inputs.push_back(tensors_[output]);
      postprocessor_.emplace(context_, schedule_.shapes[0], model_.folded.heads, head_inputs);
    }
    ExecutableGraph& graph = input ? tensor_to_boxes_ : images_to_boxes_;
    if (!graph) graph = build_graph(!input, true);
    if (input) import(*input);
    while (true) {
      postprocessor_->submit(source, options, model_.uploader);
      graph.launch(context_);
      context_.synchronize();
      model_.refuse_if_overflowed();
      if (auto found = postprocessor_->collect()) return std::move(*found);
    }
  }

  Profile profile(int repeats) override {
    const Context::Scope scope(context_);
    Profile profile{.seconds = time_graph(context_, network(), repeats),
                    .arena_bytes = bytes(),
                    .weight_bytes = model_.weights.bytes()};
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const BoundKernel& step = lowered_.steps[i];
      profile.steps.push_back(describe_kernel(step.kernel, schedule_, steps_[i].nodes, steps_[i].access));
      profile.steps.back().seconds = time_in_chain(context_, step.work);
    }
    model_.forget_overflow();  // Out of order, a step may have read anything.
    return profile;
  }

  std::size_t bytes() const override {
    return arena_.bytes() + lowered_.workspace.bytes() + (postprocessor_ ? postprocessor_->bytes() : 0);
  }

 private:
  bool only_stems_read_input() const {
    const auto reads_input = [](const std::vector<ValueId>& inputs) {
      return std::ranges::count(inputs, 0) > 0;
    };
    return !reads_input(schedule_.outputs) && std::ranges::none_of(schedule_.nodes, [&](const Node& node) {
      return reads_input(node.inputs) && !is_stem(schedule_, node);
    }) && std::ranges::none_of(steps_, [&](const KernelGroup& step) {
      return reads_input(step.access.reads) && step.kind == Fusion::kBottleneck;
    });
  }

  void place_tensors() {
    const int reuse_delay = schedule_.shapes[0].pixels() <= kMaxInputPixelsForReuseDelay ? kReuseDelay : 0;
    std::vector<Access> accesses;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      std::vector<ValueId>& reads = accesses.emplace_back(steps_[i].access).reads;
      for (int earlier = std::max(i - reuse_delay, 0); earlier < i; ++earlier) {
        reads.insert(reads.end(), steps_[earlier].access.reads.begin(), steps_[earlier].access.reads.end());
      }
    }
    plan_ = plan_arena(schedule_, placements_, accesses);
    arena_ = DeviceBuffer(context_, plan_.bytes);
    fill_zeros(context_, arena_.in(context_), plan_.bytes);
    for (std::size_t id = 0; id < placements_.size(); ++id) {
      tensors_.push_back({arena_.in(context_) + plan_.offsets[id], schedule_.shapes[id],
                          placements_[id].stride, schedule_.types[id].element});
    }
  }

  std::vector<ChannelRange> ranges_of(std::span<const ValueId> values) const {
    std::vector<ChannelRange> ranges;
    for (const ValueId id : values) {
      const auto [owner, offset, stride] = placements_[id];
      const std::size_t begin = plan_.offsets[owner],
                        bytes = schedule_.bytes(id, schedule_.shapes[id].pixels() * stride);
      ranges.push_back({owner, begin, begin + bytes, offset / kChannelRun * kChannelRun,
                        round_up(offset + schedule_.shapes[id].c, kChannelRun)});
    }
    return ranges;
  }

  ExecutableGraph build_graph(bool with_resize, bool with_boxes) const {
    constexpr ChannelRange kWorkspace{.buffer = -1, .end_channel = 1};
    std::vector<std::vector<Work>> work;
    std::vector<Footprint> footprints;
    if (with_boxes) {
      // Fetching counts as writing the input, so that every other kernel comes after it.
      work.push_back({postprocessor_->fetch()});
      if (with_resize) work.back().push_back(resize_images(postprocessor_->request(), tensors_[0]));
      footprints.push_back({.writes = ranges_of(std::vector{0})});
    }
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      work.push_back(lowered_.steps[i].work);
      footprints.push_back({ranges_of(steps_[i].access.reads), ranges_of(steps_[i].access.writes)});
      if (lowered_.steps[i].uses_workspace) footprints.back().writes.push_back(kWorkspace);
    }
    if (with_boxes) {
      // The heads append to their lists side by side, so each counts as writing a channel of its own.
      const int heads = static_cast<int>(schedule_.outputs.size());
      const auto lists = [](int first, int end) {
        return ChannelRange{.buffer = -2, .first_channel = first, .end_channel = end};
      };
      for (int i = 0; i < heads; ++i) {
        work.push_back({decode_head(postprocessor_->request(), postprocessor_->heads()[i],
                                    schedule_.shapes[0].size(), context_.properties())});
        footprints.push_back({ranges_of({&schedule_.outputs[i], 1}), {lists(i, i + 1)}});
      }
      work.push_back({non_max_suppression(postprocessor_->request(), schedule_.shapes[0].n)});
      footprints.push_back({.reads = {lists(0, heads)}});
    }

    GraphBuilder builder(context_);
    std::vector<int> last_nodes;
    for (std::vector<int>& after : find_dependencies(footprints)) {
      for (int& step : after) step = last_nodes[step];
      const std::vector<Work>& parts = work[last_nodes.size()];
      last_nodes.push_back(builder.add(parts[0], after));
      for (const Work& part : std::span(parts).subspan(1)) last_nodes.back() = builder.append(part);
    }
    return builder.finish();
  }

  const ExecutableGraph& network() {
    if (!network_) network_ = build_graph(false, false);
    return network_;
  }

  void import(std::span<const float> input) {
    reserve(context_, model_.planar, input.size_bytes());
    upload(context_, input, model_.planar.in<float>(context_));
    import_planar(model_.planar.in<float>(context_), tensors_[0]).enqueue(context_.stream());
  }

  DeviceModel& model_;
  const Context& context_;
  Schedule schedule_;
  std::vector<Placement> placements_;
  std::vector<KernelGroup> steps_;
  ArenaPlan plan_;
  DeviceBuffer arena_;
  std::vector<Tensor> tensors_;
  LoweredProgram lowered_;
  std::optional<Postprocessor> postprocessor_;
  ExecutableGraph network_, images_to_boxes_, tensor_to_boxes_;  // Each is built when it is first needed.
};

}  // namespace

std::unique_ptr<Program> compile_program(DeviceModel& model, Shape input, std::span<const ValueId> outputs) {
  return std::make_unique<GpuProgram>(model, input, outputs);
}

}  // namespace duskdet::cuda
