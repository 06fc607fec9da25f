// The CPU back end.
#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "core/errors.h"
#include "cpu/detection/postprocess.h"
#include "cpu/narrow/choice.h"
#include "cpu/program/compiler.h"
#include "cpu/program/sliced_program.h"
#include "passes/arena.h"
#include "runtime/devices.h"
#include "runtime/timing.h"

namespace duskdet::cpu {
namespace {

// Pixels that lie a multiple of this apart crowd into a few sets of the L1 cache.
constexpr int kAliasingStride = 256;

// Of the largest map of the images that run together. Their arena takes about three times as much.
constexpr std::size_t kMaxMapBytes = 160 << 20;

// Values are stored in fp32, except those between narrow convolutions. Any other input is rounded as it is
// read.
class CpuProgram final : public Program {
 public:
  CpuProgram(const FoldedModel& model, Compiler& compiler, Workspace& workspace, Shape input,
             std::span<const ValueId> outputs)
      : model_(model),
        compiler_(compiler),
        workspace_(workspace),
        schedule_(select_for_inference(model.graph, input, outputs)) {
    fuse_epilogues(schedule_);
    compiler.assign_types(schedule_);
    std::vector<Placement> placements = alias_channels(schedule_, compiler.alignment());
    for (Placement& placement : placements) {
      const bool of_floats = schedule_.types[placement.owner].element == ElementType::kFp32;
      if (of_floats && placement.stride % kAliasingStride == 0) placement.stride += kLineFloats;
    }
    if (input_may_be_tight()) placements[0].stride = input.c;
    groups_ = group_ops<Fusion>(schedule_, std::bind_front(&Compiler::match, &compiler));
    std::vector<Access> accesses;
    for (const KernelGroup& group : groups_) accesses.push_back(group.access);
    const ArenaPlan plan = plan_arena(schedule_, placements, accesses);
    arena_ = Buffer(plan.bytes / sizeof(float));
    for (std::size_t id = 0; id < placements.size(); ++id) {
      views_.push_back({reinterpret_cast<std::byte*>(arena_.data()) + plan.offsets[id], schedule_.shapes[id],
                        placements[id].stride, schedule_.types[id]});
    }
    for (const KernelGroup& group : groups_) steps_.push_back(compiler.compile(schedule_, group, views_));
  }

  void forward(std::span<const float> input, std::span<const std::span<float>> outputs) override {
    compiler_.load(input, views_[0].floats());
    for (const BoundKernel& step : steps_) step.run();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      compiler_.save(views_[schedule_.outputs[i]].floats(), outputs[i]);
  }

  std::vector<Detections> detect(const NetworkInput& source, const DecodeOptions& options) override {
    compiler_.load(source, views_[0].floats());
    for (const BoundKernel& step : steps_) step.run();
    return postprocess(model_.heads, views_of(schedule_.outputs), source, schedule_.shapes[0], options,
                       workspace_.pool());
  }

  Profile profile(int repeats) override {
    using Clock = std::chrono::steady_clock;
    std::vector<std::vector<double>> samples(steps_.size());
    std::vector<double> totals(repeats);
    for (double& total : totals) {
      for (std::size_t i = 0; i < steps_.size(); ++i) {
        const auto start = Clock::now();
        steps_[i].run();
        total += samples[i].emplace_back(std::chrono::duration<double>(Clock::now() - start).count());
      }
    }
    Profile profile{.seconds = median(totals),
                    .arena_bytes = bytes() + workspace_.bytes(),
                    .weight_bytes = compiler_.weight_bytes()};
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      profile.steps.push_back(
          describe_kernel(steps_[i].kernel, schedule_, groups_[i].nodes, groups_[i].access));
      profile.steps.back().seconds = median(samples[i]);
    }
    return profile;
  }

  std::size_t bytes() const override { return arena_.size() * sizeof(float); }

 private:
  std::vector<HostView<const float>> views_of(std::span<const ValueId> values) const {
    std::vector<HostView<const float>> views;
    for (const ValueId value : values) views.push_back(views_[value].floats());
    return views;
  }

  // Padding an image's three channels to a vector would multiply its size.
  bool input_may_be_tight() const {
    return std::ranges::all_of(schedule_.nodes, [&](const Node& node) {
      const auto reads = std::ranges::count(node.inputs, 0);
      return reads == 0 || (reads == 1 && node.inputs[0] == 0 && compiler_.reads_any_stride(node.op));
    });
  }

  const FoldedModel& model_;
  Compiler& compiler_;
  Workspace& workspace_;
  Schedule schedule_;
  std::vector<KernelGroup> groups_;
  std::vector<BoundKernel> steps_;  // One for each group.
  Buffer arena_;
  std::vector<ValueView> views_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(FoldedModel model, const BackendOptions& options)
      : model_(std::move(model)),
        precision_(options.precision),
        reference_(options.kernels == "reference"),
        instruction_set_(reference_ ? InstructionSet::kPortable : choose_instruction_set(options.kernels)),
        pool_(options.threads),
        amx_(precision_ != Precision::kFp32 && options.kernels.empty() ? amx_kernels() : nullptr),
        workspace_(amx_ ? *amx_ : kernels_for(instruction_set_), pool_) {
    // Asking for the portable kernels by name allows their emulation of bf16, for tests.
    const bool offers_bf16 = has_bf16(instruction_set_) || options.kernels == "portable";
    if (precision_ == Precision::kFp16 || (precision_ == Precision::kBf16 && !offers_bf16)) {
      throw DeviceError(
          text("this processor cannot run ", name_of(precision_),
               precision_ == Precision::kBf16 ? ", which needs the avx512 kernels and AVX-512 BF16" : "",
               ". Use fp32."));
    }
    const NarrowUnits units{
        .dot_product = has_int8(instruction_set_),
        .tiles = amx_ || (options.emulate_amx && instruction_set_ != InstructionSet::kAvx512)};
    if (!reference_ && !options.strict_int8)
      keep_float_where_faster(model_, units.dot_product || units.tiles);
    // On AMX a few layers in fp32 would take as long as all those in int8, whose error is far above bf16's.
    const bool in_bf16 = precision_ == Precision::kBf16 || (units.tiles && !options.strict_int8);
    compiler_ = reference_ ? make_reference_compiler(model_, pool_)
                           : make_tuned_compiler(model_, in_bf16 ? Precision::kBf16 : Precision::kFp32, units,
                                                 workspace_);
  }

  std::unique_ptr<Program> compile(Shape input, std::span<const ValueId> outputs) override {
    const int batch = std::exchange(input.n, images_at_once(input));
    return repeat_over_slices(std::make_unique<CpuProgram>(model_, *compiler_, workspace_, input, outputs),
                              batch / input.n);
  }

  std::string description() const override {
    return text("CPU, ", name_of(precision_), ", ", reference_ ? "reference" : name_of(instruction_set_),
                amx_ ? " and amx" : "", " kernels, ", pool_.size(),
                pool_.size() == 1 ? " thread" : " threads");
  }

 private:
  // Images that run together share the reading of the weights and feed many threads, but their maps push each
  // other out of the cache.
  int images_at_once(Shape input) const {
    const std::vector<Shape> shapes = infer_shapes(model_.graph.nodes, input);
    const std::size_t map_bytes =
        std::ranges::max(shapes, {}, &Shape::values).values() / input.n * sizeof(float);
    const std::size_t useful =
        std::max<std::size_t>(compiler_->weight_bytes() / (2 * map_bytes), pool_.size() / 2);
    int images =
        static_cast<int>(std::clamp<std::size_t>(std::min(useful, kMaxMapBytes / map_bytes), 1, input.n));
    while (input.n % images != 0) --images;
    return images;
  }

  FoldedModel model_;
  Precision precision_;
  bool reference_;
  InstructionSet instruction_set_;
  ThreadPool pool_;
  const KernelSet* amx_;
  Workspace workspace_;
  std::unique_ptr<Compiler> compiler_;
};

}  // namespace
}  // namespace duskdet::cpu

namespace duskdet {

std::unique_ptr<Backend> make_cpu_backend(FoldedModel model, const BackendOptions& options) {
  return std::make_unique<cpu::CpuBackend>(std::move(model), options);
}

}  // namespace duskdet
