#include "inference/convolution_planner.h"

#include <algorithm>

#include "ops/ops.h"

namespace duskdet::cuda {
namespace {

void pack(PlannedConvolution& planned, WeightStore& store) {
  const auto& [tactic, plan] = planned.choice;
  planned.filters = store.filters(
      planned.ops, plan ? cudnn_filter_layout(planned.task) : filter_layout(planned.task, tactic.algorithm));
  if (std::optional<Product>& follower = planned.follower)
    follower->filters = store.filters(follower->ops, follower_filter_layout(follower->task));
}

std::string name_of(const PlannedConvolution& planned) {
  if (planned.choice.plan) return "cudnn";
  return (planned.task.is_quantized() ? "int8 " : "") + name_of(planned.choice.tactic) +
         (planned.follower ? " with 1x1" : "");
}

}  // namespace

std::size_t workspace_bytes_of(std::span<const PlannedConvolution> kernels) {
  std::size_t bytes = 0;
  for (const PlannedConvolution& planned : kernels) {
    if (planned.choice.plan) bytes = std::max(bytes, planned.choice.plan->workspace_bytes());
  }
  return bytes;
}

ConvolutionTask ConvolutionPlanner::task_of(ValueId id) const {
  const Node& node = schedule_.nodes[id];
  const Convolution& op = std::get<Convolution>(node.op);
  const bool has_residual = node.inputs.size() > 1;
  return {.input = tensors_[node.inputs[0]],
          .output = tensors_[id],
          .window = op.window,
          .groups = op.groups,
          .activation = op.activation,
          .final_activation = op.final_activation,
          .residual = has_residual ? tensors_[node.inputs[1]] : Tensor{},
          .output_type = schedule_.types[id],
          .residual_type = has_residual ? schedule_.types[node.inputs[1]] : ValueType{},
          .overflow = model_.overflow_flag()};
}

std::vector<PlannedConvolution> ConvolutionPlanner::plan(const KernelGroup& group) {
  if (group.kind == Fusion::kFollowed) return plan_followed(group);
  return {with_choice(describe(group.kind, group.nodes))};
}

PlannedConvolution ConvolutionPlanner::describe(Fusion kind, std::span<const ValueId> nodes) const {
  const auto op_of = [&](ValueId id) { return std::get<Convolution>(schedule_.nodes[id].op); };
  PlannedConvolution planned{{{op_of(nodes[0])}, task_of(nodes[0])}};
  ConvolutionTask& task = planned.task;
  planned.residual = task.residual;
  if (kind == Fusion::kHorizontal) {
    planned.ops.push_back(op_of(nodes[1]));
    task.second_output = tensors_[nodes[1]];
    task.second_output_type = schedule_.types[nodes[1]];
  } else if (kind == Fusion::kConvolutionUpsample || kind == Fusion::kStemPool) {
    task.output = tensors_[nodes[1]];
    (kind == Fusion::kStemPool ? task.pools : task.upsamples) = true;
  } else if (!is_fusable(task.activation) || !is_fusable_after_sum(task.final_activation)) {
    planned.needs_epilogue = true;
    task.activation = task.final_activation = Activation::kLinear;
    task.residual = {};
  }
  return planned;
}

std::vector<PlannedConvolution> ConvolutionPlanner::plan_followed(const KernelGroup& group) {
  const std::span<const ValueId> nodes = group.nodes, followers = nodes.subspan(1);
  const PlannedConvolution first = describe(Fusion::kNone, nodes.first(1));
  const PlannedConvolution second =
      describe(followers.size() > 1 ? Fusion::kHorizontal : Fusion::kNone, followers);
  PlannedConvolution both = first;
  both.follower = second;
  both.task.follower_filters = second.task.filters();
  if (readers_[nodes[0]] == std::ssize(followers)) both.task.output.data = {};
  const auto kernels = [&](bool fused) {
    return fused ? std::vector{with_choice(both)} : std::vector{with_choice(first), with_choice(second)};
  };
  return kernels(model_.chooser.fuses_follower(both.task, [&](bool fused) { return time(kernels(fused)); }));
}

PlannedConvolution ConvolutionPlanner::with_choice(PlannedConvolution planned) {
  WeightStore temporary(model_.context, model_.folded, {});  // Only the winner's layout is kept.
  planned.choice = model_.chooser.choose(planned.task, [&](const Choice& choice) {
    PlannedConvolution trial = planned;
    trial.choice = choice;
    pack(trial, temporary);
    return time({&trial, 1});
  });
  pack(planned, model_.weights);
  return planned;
}

double ConvolutionPlanner::time(std::span<const PlannedConvolution> kernels) const {
  const DeviceBuffer workspace(model_.context, workspace_bytes_of(kernels));
  return time_in_chain(model_.context, bind(kernels, workspace).work);
}

BoundKernel ConvolutionPlanner::bind(std::span<const PlannedConvolution> kernels,
                                     const DeviceBuffer& workspace) const {
  const DeviceProperties& device = model_.context.properties();
  BoundKernel step{.uses_workspace = workspace_bytes_of(kernels) > 0};
  for (const PlannedConvolution& planned : kernels) {
    const auto& [tactic, plan] = planned.choice;
    step.kernel += (step.kernel.empty() ? "" : ", then ") + name_of(planned);
    if (plan) {
      step.work.emplace_back(plan->call(planned.task, planned.filters, workspace.in(model_.context)));
    } else if (const std::optional<Product>& follower = planned.follower) {
      step.work.emplace_back(convolve_with_follower(planned.task, tactic, planned.filters, follower->task,
                                                    follower->filters, device));
    } else {
      step.work.emplace_back(convolve(planned.task, tactic, planned.filters.data, device));
    }
    if (plan || planned.needs_epilogue) {
      Operands operands{{}, planned.task.output, {}, model_.overflow_flag()};
      if (planned.residual.data) operands.inputs.push_back(planned.residual);
      if (plan) operands.weights = planned.filters.bias();
      step.work.emplace_back(apply_epilogue(planned.ops[0], operands));
    }
  }
  return step;
}

}  // namespace duskdet::cuda
