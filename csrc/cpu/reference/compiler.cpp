// One reference kernel for each node.
#include "cpu/program/compiler.h"
#include "cpu/detection/input.h"
#include "cpu/reference/int8.h"
#include "cpu/reference/ops.h"

namespace duskdet::cpu {
namespace {

class ReferenceCompiler final : public Compiler {
 public:
  ReferenceCompiler(const FoldedModel& model, ThreadPool& pool) : model_(model), pool_(pool) {}

  void assign_types(Schedule& schedule) const override { assign_8_bit_types(schedule, model_.quantized); }

  int alignment() const override { return 1; }
  bool reads_any_stride(const Op&) const override { return true; }

  KernelGroup match(const NodeMatcher&, ValueId id) const override { return {.nodes = {id}}; }

  BoundKernel compile(const Schedule& schedule, const KernelGroup& group,
                      std::span<const ValueView> views) override {
    if (BoundKernel kernel = compile_plain_int8(model_, schedule, group.nodes[0], views, pool_); kernel.run)
      return kernel;
    const Node& node = schedule.nodes[group.nodes[0]];
    std::vector<HostView<const float>> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(views[input].floats());
    return {std::string(name_of(node.op)), [this, &node, inputs, output = views[group.nodes[0]].floats()] {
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

BoundKernel compile_plain_int8(const FoldedModel& model, const Schedule& schedule, ValueId id,
                               std::span<const ValueView> views, ThreadPool& pool) {
  const Op& op = schedule.nodes[id].op;
  const TypedOperands operands = operands_of(schedule.nodes[id], id, views);
  if (const auto* convolution = std::get_if<Convolution>(&op); convolution && convolution->quantized) {
    return {"PlainInt8", [convolution, &filters = model.quantized[*convolution->quantized], operands, &pool] {
              convolve_quantized(*convolution, filters, operands, pool);
            }};
  }
  if (!operands.output.holds_bytes()) return {};
  return {std::string(name_of(op)), [&op, operands, &pool] { select_bytes(op, operands, pool); }};
}

std::unique_ptr<Compiler> make_reference_compiler(const FoldedModel& model, ThreadPool& pool) {
  return std::make_unique<ReferenceCompiler>(model, pool);
}

}  // namespace duskdet::cpu
