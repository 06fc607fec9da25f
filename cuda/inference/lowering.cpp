#include "inference/lowering.h"

#include <algorithm>
#include <stdexcept>

#include "convolution/bottleneck.h"
#include "core/errors.h"
#include "core/overloaded.h"
#include "ops/ops.h"

namespace duskdet::cuda {
namespace {

// One kernel's convolutions, as they are to be computed.
struct PlannedConvolution {
  std::vector<Convolution> ops;
  ConvolutionTask task;
  Tensor residual;
  bool needs_epilogue = false;  // The kernel leaves activations and residual to another.
  Choice choice;
  PackedFilters filters;

  FilterLayout layout(const Choice& chosen) const {
    return chosen.plan ? cudnn_filter_layout(task) : filter_layout(task, chosen.tactic.algorithm);
  }
};

class Lowerer {
 public:
  Lowerer(DeviceModel& model, const Schedule& schedule, std::span<const Tensor> tensors)
      : model_(model), schedule_(schedule), tensors_(tensors) {}

  LoweredProgram lower(std::span<const KernelGroup> steps) {
    std::vector<std::optional<PlannedConvolution>> convolutions(steps.size());
    std::size_t workspace_bytes = 0;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const bool convolves = std::holds_alternative<Convolution>(schedule_.nodes[steps[i].nodes[0]].op);
      if (!convolves || steps[i].kind == Fusion::kBottleneck) continue;
      PlannedConvolution& planned = convolutions[i].emplace(describe(steps[i]));
      planned.choice =
          model_.chooser.choose(planned.task, [&](const Choice& choice) { return time(planned, choice); });
      planned.filters = model_.weights.filters(planned.ops, planned.layout(planned.choice));
      if (planned.choice.plan)
        workspace_bytes = std::max(workspace_bytes, planned.choice.plan->workspace_bytes());
    }

    LoweredProgram program{std::vector<BoundKernel>(steps.size()),
                           DeviceBuffer(model_.context, workspace_bytes)};
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (const std::optional<PlannedConvolution>& planned = convolutions[i]) {
        program.steps[i] = lower_convolution(*planned, program.workspace);
      } else if (steps[i].kind == Fusion::kBottleneck) {
        program.steps[i] = lower_bottleneck(steps[i]);
      } else if (steps[i].kind == Fusion::kSpp) {
        program.steps[i] = lower_spp(steps[i]);
      } else {
        program.steps[i] = lower_op(steps[i].nodes[0]);
      }
    }
    model_.weights.finish_packing();
    return program;
  }

 private:
  const Convolution& convolution(ValueId id) const { return std::get<Convolution>(schedule_.nodes[id].op); }

  ConvolutionTask task_of(ValueId id) const {
    const Convolution& op = convolution(id);
    const std::vector<ValueId>& inputs = schedule_.nodes[id].inputs;
    return {.input = tensors_[inputs[0]],
            .output = tensors_[id],
            .window = op.window,
            .groups = op.groups,
            .activation = op.activation,
            .final_activation = op.final_activation,
            .residual = inputs.size() > 1 ? tensors_[inputs[1]] : Tensor{},
            .overflow = model_.overflow_flag()};
  }

  PlannedConvolution describe(const KernelGroup& step) const {
    PlannedConvolution planned{{convolution(step.nodes[0])}, task_of(step.nodes[0])};
    ConvolutionTask& task = planned.task;
    planned.residual = task.residual;
    if (step.kind == Fusion::kHorizontal) {
      planned.ops.push_back(convolution(step.nodes[1]));
      task.second_output = tensors_[step.nodes[1]];
    } else if (step.kind == Fusion::kConvolutionUpsample) {
      task.output = tensors_[step.nodes[1]];
      task.upsamples = true;
    } else if (!is_fusable(task.activation) || !is_fusable_after_sum(task.final_activation)) {
      planned.needs_epilogue = true;
      task.activation = task.final_activation = Activation::kLinear;
      task.residual = {};
    }
    return planned;
  }

  BoundKernel lower_convolution(const PlannedConvolution& planned, const DeviceBuffer& workspace) const {
    const auto& [tactic, plan] = planned.choice;
    BoundKernel step{plan ? "cudnn" : name_of(tactic), {}, plan && plan->workspace_bytes() > 0};
    if (plan) {
      step.work.emplace_back(plan->call(planned.task, planned.filters, workspace.in(model_.context)));
    } else {
      step.work.emplace_back(
          convolve(planned.task, tactic, planned.filters.data, model_.context.properties()));
    }
    if (plan || planned.needs_epilogue) {
      Operands operands{{}, planned.task.output, {}, model_.overflow_flag()};
      if (planned.residual.data) operands.inputs.push_back(planned.residual);
      if (plan) operands.weights = planned.filters.bias();
      step.work.emplace_back(apply_epilogue(planned.ops[0], operands));
    }
    return step;
  }

  // Only the first tactic's layout is likely to be wanted later, so filters in any other are not kept.
  double time(PlannedConvolution planned, const Choice& choice) {
    WeightStore temporary(model_.context, model_.folded.values, {});
    planned.choice = choice;
    planned.filters = (choice.plan ? temporary : model_.weights).filters(planned.ops, planned.layout(choice));
    const DeviceBuffer workspace(model_.context, choice.plan ? choice.plan->workspace_bytes() : 0);
    return time_in_chain(model_.context, lower_convolution(planned, workspace).work);
  }

  BoundKernel lower_bottleneck(const KernelGroup& step) {
    const Tensor& input = tensors_[step.access.reads[0]];
    const Bottleneck ops{step.nodes.size() == 3 ? std::optional(convolution(step.nodes[0])) : std::nullopt,
                         convolution(step.nodes.end()[-2]), convolution(step.nodes.back()), input.shape.c};
    const auto packed = model_.weights.bottleneck(ops, input.type);
    return {
        "bottleneck",
        {convolve_bottleneck(ops, input, task_of(step.nodes.back()), packed, model_.context.properties())}};
  }

  BoundKernel lower_spp(const KernelGroup& step) const {
    std::vector<Window> windows;
    std::vector<Tensor> outputs;
    for (const ValueId id : step.nodes) {
      windows.push_back(std::get<Pool>(schedule_.nodes[id].op).window);
      outputs.push_back(tensors_[id]);
    }
    return {"spp", {pool_spp(tensors_[step.access.reads[0]], windows, outputs)}};
  }

  BoundKernel lower_op(ValueId id) {
    const Node& node = schedule_.nodes[id];
    Operands operands{.output = tensors_[id], .overflow = model_.overflow_flag()};
    for (const ValueId input : node.inputs) operands.inputs.push_back(tensors_[input]);
    BoundKernel step{std::string(name_of(node.op))};
    std::visit(Overloaded{[&](const Add& op) {
                            if (op.weights) operands.weights = model_.weights.floats(*op.weights);
                            for (const Launch& launch : launches_of(op, operands))
                              step.work.emplace_back(launch);
                          },
                          [&]<class T>(const T& op) {
                            if constexpr (kRemovedByPasses<T> || std::is_same_v<T, Convolution>) {
                              throw std::logic_error("an op without a kernel of its own has become a step");
                            } else {
                              step.work.emplace_back(launch_of(op, operands));
                            }
                          }},
               node.op);
    return step;
  }

  DeviceModel& model_;
  const Schedule& schedule_;
  std::span<const Tensor> tensors_;
};

}  // namespace

LoweredProgram lower(DeviceModel& model, const Schedule& schedule, std::span<const KernelGroup> steps,
                     std::span<const Tensor> tensors) {
  return Lowerer(model, schedule, tensors).lower(steps);
}

// Launching a graph takes some microseconds, which a long enough chain makes small.
double time_in_chain(const Context& context, std::span<const Work> work) {
  constexpr double kChainSeconds = 200e-6;
  const auto time = [&](int links, int repeats) {
    GraphBuilder builder(context);
    for (int link = 0; link < links; ++link) {
      for (const Work& one : work) builder.append(one);
    }
    return time_graph(context, builder.finish(), repeats) / links;
  };
  const int links = std::clamp(static_cast<int>(kChainSeconds / time(1, 1)), 2, 24);
  return time(links, 3);
}

}  // namespace duskdet::cuda
