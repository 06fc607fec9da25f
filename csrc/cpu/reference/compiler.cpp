// One reference kernel for each node.
#include "cpu/program/compiler.h"
#include "cpu/detection/input.h"
#include "cpu/reference/ops.h"

namespace duskdet::cpu {
namespace {

class ReferenceCompiler final : public Compiler {
 public:
  ReferenceCompiler(const FoldedModel& model, ThreadPool& pool) : model_(model), pool_(pool) {}

  int alignment() const override { return 1; }
  bool reads_any_stride(const Op&) const override { return true; }

  KernelGroup match(const NodeMatcher&, ValueId id) const override { return {.nodes = {id}}; }

  BoundKernel compile(const Schedule& schedule, const KernelGroup& group,
                      std::span<const HostView<float>> views) override {
    const Node& node = schedule.nodes[group.nodes[0]];
    std::vector<HostView<const float>> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(views[input]);
    return {std::string(name_of(node.op)), [this, &node, inputs, output = views[group.nodes[0]]] {
              run_reference(node.op, {inputs, output, model_.values, pool_});
            }};
  }

  void load(const NetworkInput& source, HostView<float> input) override {
    if (const auto* batch = std::get_if<ImageBatch>(&source)) return resize_images(*batch, input, pool_);
    import_planar(std::get<std::span<const float>>(source), input, pool_);
  }

  void save(HostView<const float> output, std::span<float> nchw) override {
    export_planar(output, nchw, pool_);
  }

  std::size_t weight_bytes() const override {
    std::size_t bytes = 0;
    for (const auto& values : model_.values) bytes += values.size() * sizeof(float);
    return bytes;
  }

 private:
  const FoldedModel& model_;
  ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<Compiler> make_reference_compiler(const FoldedModel& model, ThreadPool& pool) {
  return std::make_unique<ReferenceCompiler>(model, pool);
}

}  // namespace duskdet::cpu
