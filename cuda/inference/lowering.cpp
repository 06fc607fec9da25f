#include "inference/lowering.h"

#include <algorithm>
#include <stdexcept>

#include "convolution/bottleneck.h"
#include "core/errors.h"
#include "core/overloaded.h"
#include "inference/convolution_planner.h"
#include "ops/ops.h"

namespace duskdet::cuda {
namespace {

// Each dense kernel goes through its map in the opposite direction to the one before it. All others run
// forwards.
void alternate_directions(std::span<std::vector<PlannedConvolution>> steps) {
  bool backwards = false;
  for (std::vector<PlannedConvolution>& kernels : steps) {
    if (kernels.empty()) backwards = false;
    for (PlannedConvolution& kernel : kernels) {
      const Algorithm algorithm = kernel.choice.tactic.algorithm;
      const bool is_dense =
          !kernel.choice.plan && (algorithm == Algorithm::kWarpgroup || algorithm == Algorithm::kWarp);
      kernel.task.runs_backwards = backwards = is_dense && !backwards;
    }
  }
}

class Lowerer {
 public:
  Lowerer(DeviceModel& model, const Schedule& schedule, std::span<const Tensor> tensors)
      : model_(model), schedule_(schedule), tensors_(tensors), planner_(model, schedule, tensors) {}

  LoweredProgram lower(std::span<const KernelGroup> steps) {
    std::vector<std::vector<PlannedConvolution>> convolutions(steps.size());
    std::size_t workspace_bytes = 0;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const bool convolves = std::holds_alternative<Convolution>(schedule_.nodes[steps[i].nodes[0]].op);
      if (!convolves || steps[i].kind == Fusion::kBottleneck) continue;
      convolutions[i] = planner_.plan(steps[i]);
      workspace_bytes = std::max(workspace_bytes, workspace_bytes_of(convolutions[i]));
    }

    alternate_directions(convolutions);
    LoweredProgram program{std::vector<BoundKernel>(steps.size()),
                           DeviceBuffer(model_.context, workspace_bytes)};
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (!convolutions[i].empty()) {
        program.steps[i] = planner_.bind(convolutions[i], program.workspace);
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

  BoundKernel lower_bottleneck(const KernelGroup& step) {
    const Tensor& input = tensors_[step.access.reads[0]];
    const Bottleneck ops{step.nodes.size() == 3 ? std::optional(convolution(step.nodes[0])) : std::nullopt,
                         convolution(step.nodes.end()[-2]), convolution(step.nodes.back()), input.shape.c};
    const auto packed = model_.weights.bottleneck(ops, input.type);
    return {"bottleneck",
            {convolve_bottleneck(ops, input, planner_.task_of(step.nodes.back()), packed,
                                 model_.context.properties())}};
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
    if (std::holds_alternative<Copy>(node.op) && operands.inputs[0].type != operands.output.type)
      return {"quantize", {quantize(operands, schedule_.types[id])}};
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
  ConvolutionPlanner planner_;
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
