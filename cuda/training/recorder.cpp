#include "training/recorder.h"

#include "convolution/convolution.h"
#include "cudnn/cudnn.h"
#include "training/warpgroup_gradient.h"

namespace duskdet::cuda {
namespace {

using training::ScratchUse;

Tensor on_gpu(const training::Tensor& tensor) {
  return {pointer_to(tensor.data), tensor.shape, tensor.stride, tensor.type};
}

}  // namespace

ExecutableGraph Branches::build(const Context& context) const {
  GraphBuilder graph(context);
  std::vector<int> after, last_deferred;  // Each holds one node at most, between two rounds.
  const auto add_chain = [&](std::span<const Work> chain, std::span<const int> first_after) {
    int last = graph.add(chain[0], first_after, false);
    for (const Work& work : chain.subspan(1)) last = graph.append(work);
    return last;
  };
  auto next_deferred = deferred.begin();
  for (std::size_t i = 0; i <= main.size(); ++i) {
    for (; next_deferred != deferred.end() && next_deferred->after == i; ++next_deferred) {
      last_deferred.insert(last_deferred.end(), after.begin(), after.end());
      last_deferred = {add_chain(next_deferred->work, last_deferred)};
    }
    if (i == main.size()) break;
    const std::size_t own = after.size();
    if (awaits.contains(i)) after.insert(after.end(), last_deferred.begin(), last_deferred.end());
    for (const Packing* packing : {&first_layers, &forward, &backward}) {
      if (packing->first_reader == i) after.push_back(add_chain(packing->work, {}));
    }
    // A convolution reads its filters before it waits, so the first one must not start early.
    after = {graph.add(main[i], after, after.size() == own)};
  }
  return graph.finish();
}

void Recorder::record(const training::Job& job) {
  constexpr std::size_t kFirstLayers = 6;
  if (std::holds_alternative<training::AwaitDeferred>(job)) branches_.awaits.insert(branches_.main.size());
  const auto* weights = std::get_if<training::BackwardWeights>(&job);
  is_deferring_ = weights && weights->is_deferred;
  if (is_deferring_) branches_.deferred.push_back({branches_.main.size()});
  packing_ = std::holds_alternative<training::Backward>(job) ? &branches_.backward
             : resources_.packed_filters < kFirstLayers      ? &branches_.first_layers
                                                             : &branches_.forward;
  switch (state_.precision) {
    case Precision::kFp32: return record_fp32(*this, job);
    case Precision::kFp16: return record_fp16(*this, job);
    case Precision::kBf16: return record_bf16(*this, job);
    case Precision::kInt8: throw std::logic_error("nothing is trained in int8");
  }
}

void Recorder::convolve(const Convolution& op, training::Address weights, training::Address bias,
                        training::Tensor input, training::Tensor output, bool accumulate) {
  add_convolution(op, {pointer_to<const float>(weights), pointer_to<const float>(bias)}, input, output,
                  accumulate);
}

void Recorder::convolve_turned(const Convolution& op, training::Address weights, training::Tensor input,
                               training::Tensor output, bool accumulate) {
  add_convolution(op, {.weights = pointer_to<const float>(weights), .transposed = true}, input, output,
                  accumulate);
}

void Recorder::add_convolution(const Convolution& op, const FilterSource& source, training::Tensor input,
                               training::Tensor output, bool accumulate) {
  const ConvolutionTask task{.input = on_gpu(input),
                             .output = on_gpu(output),
                             .window = op.window,
                             .groups = op.groups,
                             .residual = accumulate ? on_gpu(output) : Tensor{}};
  // Kernels are never chosen by timing: the same run must give the same bits. cuDNN takes only bare products.
  const Tactic tactic = tactics_for(task, properties(), state_.features).front();
  std::vector<std::shared_ptr<const CudnnPlan>> plans;
  if (state_.cudnn && !source.bias && !accumulate) plans = state_.cudnn->plans_for(task, 1);
  const PackedFilters filters =
      pack(plans.empty() ? filter_layout(task, tactic.algorithm) : cudnn_filter_layout(task), source);
  if (plans.empty()) return add(cuda::convolve(task, tactic, filters.data, properties()));
  const CudnnPlan& plan = *resources_.plans.emplace_back(plans[0]);
  branches_.main.emplace_back(
      plan.call(task, filters, pointer_to(scratch(ScratchUse::kSums, plan.workspace_bytes()))));
}

// The sums have no origin, so a mean far from 0 swamps the variance. Only bf16 has lost as much by rounding.
std::optional<Recorder::Moments> Recorder::convolve_for_moments(const Convolution& op,
                                                                training::Address weights,
                                                                training::Address bias,
                                                                training::Tensor input,
                                                                training::Tensor output) {
  if (state_.precision != Precision::kBf16 || state_.cudnn) return std::nullopt;
  const ConvolutionTask task{.input = on_gpu(input),
                             .output = on_gpu(output),
                             .window = op.window,
                             .groups = op.groups,
                             .sums_moments = true};
  const std::vector<Tactic> tactics = tactics_for(task, properties(), state_.features);
  if (tactics.empty()) return std::nullopt;
  const int parts = count_moment_parts(task, tactics[0], properties());
  const auto moments =
      pointer_to<float>(scratch(ScratchUse::kSums, 2 * sizeof(float) * task.filters() * parts));
  const PackedFilters filters = pack(filter_layout(task, tactics[0].algorithm),
                                     {pointer_to<const float>(weights), pointer_to<const float>(bias)});
  add(convolve_and_sum_moments(task, tactics[0], filters, moments, properties()));
  return Moments{moments, parts};
}

PackedFilters Recorder::pack(const FilterLayout& layout, const FilterSource& source) {
  const DevicePointer<std::byte> packed = pointer_to(state_.scratch.take(
      ScratchUse::kPackedWeights, layout.bytes(), resources_.memory, resources_.packed_filters++));
  add_to_packing(pack_filters(layout, source, packed));
  if (!packing_->first_reader) packing_->first_reader = branches_.main.size();
  return {layout, packed};
}

void Recorder::add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                                   training::Address weight_gradients) {
  WeightGradientGemm product =
      plan_weight_gradient(on_gpu(input), on_gpu(gradient), op.window, op.groups, properties());
  const auto on_hopper =
      state_.features.warpgroups ? plan_warpgroup_gradient(product, properties()) : std::nullopt;
  if (on_hopper) product.splits = on_hopper->splits;
  const auto sums =
      pointer_to<float>(scratch(ScratchUse::kSums, product.splits * product.sums() * sizeof(float)));
  add(on_hopper ? multiply_by_warpgroups(product, *on_hopper, sums, properties())
                : multiply_by_splits(product, sums));
  add(add_splits(product, sums, pointer_to<float>(weight_gradients)));
}

}  // namespace duskdet::cuda
