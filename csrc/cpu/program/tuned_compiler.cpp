// Decides which layers run together, and on which tuned kernels.
#include <algorithm>
#include <array>
#include <utility>

#include "core/errors.h"
#include "cpu/convolution/chain.h"
#include "cpu/convolution/winograd.h"
#include "cpu/detection/tuned_input.h"
#include "cpu/narrow/convolution.h"
#include "cpu/narrow/selection.h"
#include "cpu/ops/ops.h"
#include "cpu/program/compiler.h"
#include "cpu/program/packed_model.h"
#include "math/activation.h"
#include "passes/narrow_types.h"

namespace duskdet::cpu {
namespace {

using Kind = FilterLayout::Kind;

constexpr std::size_t kMaxLinks = 8;

bool is_max_pool(const Op& op) {
  const auto* pool = std::get_if<Pool>(&op);
  return pool && pool->kind == Pool::Kind::kMax && pool->window.x.dilation == 1 &&
         pool->window.y.dilation == 1;
}

const Window& window_of(const Op& op) {
  const auto* pool = std::get_if<Pool>(&op);
  return pool ? pool->window : std::get<Convolution>(op).window;
}

class TunedCompiler final : public Compiler {
 public:
  TunedCompiler(FoldedModel& model, Precision precision, NarrowUnits units, Workspace& workspace)
      : model_(model), workspace_(workspace), packed_(model, precision, units, workspace) {}

  void assign_types(Schedule& schedule) const override {
    assign_narrow_types(schedule, [&](const Convolution& op) -> std::optional<ValueType> {
      if (op.quantized) return stored_input_type(model_.quantized[*op.quantized]);
      const NarrowFilters* filters = packed_.narrow_filters(op);
      return filters ? std::optional(filters->input_type()) : std::nullopt;
    });
  }

  int alignment() const override { return workspace_.kernels().lanes; }

  bool reads_any_stride(const Op& op) const override {
    const auto* convolution = std::get_if<Convolution>(&op);
    return convolution && convolution->groups == 1;
  }

  KernelGroup match(const NodeMatcher& matcher, ValueId id) const override {
    const Schedule& schedule = matcher.schedule();
    ValueId next = matcher.sole_reader(id);
    if (is_narrow(schedule, id)) {
      const Op& op = schedule.nodes[id].op;
      const bool pools = narrow_filters(op) && is_rectifier(std::get<Convolution>(op).activation) &&
                         next != NodeMatcher::kNone && pools_tiles(schedule, id, next);
      return pools ? KernelGroup{Fusion::kNarrowPool, {id, next}} : KernelGroup{.nodes = {id}};
    }
    if (is_winograd(schedule, id)) {
      if (next == NodeMatcher::kNone || !pools_tiles(schedule, id, next)) return {.nodes = {id}};
      return {Fusion::kWinogradPool, {id, next}};
    }
    std::vector<ValueId> chain{id};
    for (; next != NodeMatcher::kNone && extends_chain(schedule, chain, next);
         next = matcher.sole_reader(next))
      chain.push_back(next);
    return {chain.size() > 1 || prefers_rows(schedule, id) ? Fusion::kRowChain : Fusion::kNone, chain};
  }

  BoundKernel compile(const Schedule& schedule, const KernelGroup& group,
                      std::span<const ValueView> views) override {
    const std::vector<ValueId>& nodes = group.nodes;
    if (is_narrow(schedule, nodes[0])) return compile_narrow(schedule, group, views);
    const Node& first = schedule.nodes[nodes[0]];
    const HostView<const float> input = views[first.inputs[0]].floats();
    const HostView<float> output = views[nodes.back()].floats();
    if (is_winograd(schedule, nodes[0])) {
      const bool pool = group.kind == Fusion::kWinogradPool;
      return {kernel_name(schedule, nodes[0]) + (pool ? " + Pool" : ""),
              [=, this, op = bind(schedule, nodes[0], views)] {
                convolve_winograd(op, input, output, pool, workspace_);
              }};
    }
    if (group.kind == Fusion::kRowChain) return compile_chain(schedule, nodes, views);
    if (std::holds_alternative<Convolution>(first.op)) {
      return {kernel_name(schedule, nodes[0]), [this, op = bind(schedule, nodes[0], views), input, output] {
                convolve(op, input, output, workspace_);
              }};
    }
    std::vector<HostView<const float>> inputs;
    for (const ValueId value : first.inputs) inputs.push_back(views[value].floats());
    return {kernel_name(schedule, nodes[0]), [this, &first, inputs, output] {
              run_op(first.op, {inputs, output, model_.values, workspace_.pool()}, workspace_);
            }};
  }

  void load(const NetworkInput& source, HostView<float> input) override {
    if (const auto* batch = std::get_if<ImageBatch>(&source)) return resize_images(*batch, input, workspace_);
    import_planar(std::get<std::span<const float>>(source), input, workspace_);
  }

  void save(HostView<const float> output, std::span<float> nchw) override {
    export_planar(output, nchw, workspace_);
  }

  std::size_t weight_bytes() const override { return packed_.bytes(); }

 private:
  const NarrowFilters* narrow_filters(const Op& op) const {
    const auto* convolution = std::get_if<Convolution>(&op);
    return convolution ? packed_.narrow_filters(*convolution) : nullptr;
  }

  // Whether a node multiplies or moves narrow values.
  bool is_narrow(const Schedule& schedule, ValueId id) const {
    const auto* convolution = std::get_if<Convolution>(&schedule.nodes[id].op);
    if (!convolution) return schedule.types[id].element != ElementType::kFp32;
    return convolution->quantized || packed_.narrow_filters(*convolution);
  }

  PackedFilters filters_of(const Schedule& schedule, ValueId id) const {
    const Node& node = schedule.nodes[id];
    return packed_.filters(std::get<Convolution>(node.op), schedule.shapes[node.inputs[0]].c);
  }

  PackedConvolution bind(const Schedule& schedule, ValueId id, std::span<const ValueView> views) const {
    const Node& node = schedule.nodes[id];
    const auto& op = std::get<Convolution>(node.op);
    Epilogue epilogue{op.activation};
    if (node.inputs.size() > 1) {
      const HostView<float> residual = views[node.inputs[1]].floats();
      epilogue = {op.activation, {residual.data, residual.stride}, op.final_activation};
    }
    return {op.window, filters_of(schedule, id), epilogue};
  }

  bool is_winograd(const Schedule& schedule, ValueId id) const {
    return std::holds_alternative<Convolution>(schedule.nodes[id].op) &&
           filters_of(schedule, id).layout.is_winograd();
  }

  // Whether `pool` takes the maximum of 2x2 blocks that cover the output of a convolution exactly.
  bool pools_tiles(const Schedule& schedule, ValueId source, ValueId pool) const {
    const Op& op = schedule.nodes[pool].op;
    if (!is_max_pool(op) || schedule.nodes[source].inputs.size() > 1) return false;
    const auto halves = [](const Axis& axis, int before, int after) {
      return axis.size == 2 && axis.stride == 2 && axis.pad_before == 0 && before == 2 * after;
    };
    const Shape before = schedule.shapes[source], after = schedule.shapes[pool];
    return halves(window_of(op).y, before.h, after.h) && halves(window_of(op).x, before.w, after.w);
  }

  bool suits_rows(const Schedule& schedule, ValueId id) const {
    if (is_narrow(schedule, id)) return false;
    const Op& op = schedule.nodes[id].op;
    if (!std::holds_alternative<Convolution>(op)) return is_max_pool(op);
    return suits_chain(filters_of(schedule, id).layout, schedule.shapes[id]);
  }

  bool prefers_rows(const Schedule& schedule, ValueId id) const {
    const Op& op = schedule.nodes[id].op;
    if (!std::holds_alternative<Convolution>(op)) return is_max_pool(op);
    return prefers_chain(window_of(op), filters_of(schedule, id).layout, schedule.shapes[id]);
  }

  // Each thread computes anew the rows that its share of the map has in common with its neighbour's. A chain
  // grows only while those stay few.
  bool extends_chain(const Schedule& schedule, std::span<const ValueId> chain, ValueId next) const {
    if (chain.size() == kMaxLinks || !suits_rows(schedule, chain[0]) || !suits_rows(schedule, chain.back()) ||
        !suits_rows(schedule, next))
      return false;
    const Axis& last = window_of(schedule.nodes[next].op).y;
    std::int64_t overlap = last.reach() - last.stride;
    if (overlap <= 0) return true;
    for (std::size_t i = chain.size() - 1; i > 0; --i) {
      const Axis& axis = window_of(schedule.nodes[chain[i]].op).y;
      overlap = std::max<std::int64_t>((overlap - 1) * axis.stride + axis.reach(), 0);
    }
    const Shape first = schedule.shapes[chain[0]];
    const int tolerated_share = chain.size() == 1 ? 4 : 16;
    return overlap * (workspace_.threads() - 1) * tolerated_share <= std::int64_t{first.n} * first.h;
  }

  BoundKernel compile_narrow(const Schedule& schedule, const KernelGroup& group,
                             std::span<const ValueView> views) {
    const Node& node = schedule.nodes[group.nodes[0]];
    const TypedOperands operands = operands_of(node, group.nodes.back(), views);
    if (!std::holds_alternative<Convolution>(node.op)) {
      return {std::string(name_of(node.op)), [this, &node, operands] {
                select_narrow(node.op, operands.inputs[0], operands.output, workspace_);
              }};
    }
    const auto& op = std::get<Convolution>(node.op);
    const NarrowFilters* filters = packed_.narrow_filters(op);
    if (!filters) return compile_plain_int8(model_, schedule, group.nodes[0], views, workspace_.pool());
    const bool pool = group.kind == Fusion::kNarrowPool, on_tiles = filters->product().on_tiles;
    return {
        text(op.quantized ? "Int8"
             : on_tiles   ? "Bf16"
                          : "Narrowing",
             on_tiles ? "Tiles" : "", pool ? " + Pool" : ""),
        [convolution = NarrowConvolution(op, *filters, operands, pool, workspace_)] { convolution.run(); }};
  }

  BoundKernel compile_chain(const Schedule& schedule, std::span<const ValueId> nodes,
                            std::span<const ValueView> views) {
    std::vector<Chain::Link> links;
    std::string name;
    for (const ValueId id : nodes) {
      if (const auto* pool = std::get_if<Pool>(&schedule.nodes[id].op)) {
        links.push_back({*pool, schedule.shapes[id]});
      } else {
        links.push_back({bind(schedule, id, views), schedule.shapes[id]});
      }
      name += (name.empty() ? "" : " + ") + kernel_name(schedule, id);
    }
    Chain chain(std::move(links), views[schedule.nodes[nodes[0]].inputs[0]].floats(),
                views[nodes.back()].floats(), workspace_);
    return {name, [chain = std::move(chain)]() mutable { chain.run(); }};
  }

  std::string kernel_name(const Schedule& schedule, ValueId id) const {
    const Op& op = schedule.nodes[id].op;
    if (!std::holds_alternative<Convolution>(op)) return std::string(name_of(op));
    if (filters_of(schedule, id).layout.kind == Kind::kDepthwise) return "Depthwise";
    if (is_winograd(schedule, id)) {
      const WinogradScheme scheme =
          choose_winograd(filters_of(schedule, id).layout, window_of(op), schedule.shapes[id].size());
      return std::array{"Winograd4", "Winograd6", "WinogradStrided", "Winograd2"}[static_cast<int>(scheme)];
    }
    return is_pointwise(window_of(op)) ? "Pointwise" : "Direct";
  }

  const FoldedModel& model_;
  Workspace& workspace_;
  PackedModel packed_;
};

}  // namespace

std::unique_ptr<Compiler> make_tuned_compiler(FoldedModel& model, Precision precision, NarrowUnits units,
                                              Workspace& workspace) {
  return std::make_unique<TunedCompiler>(model, precision, units, workspace);
}

}  // namespace duskdet::cpu
