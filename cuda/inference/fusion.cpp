#include "inference/fusion.h"

#include "convolution/bottleneck.h"
#include "convolution/convolution.h"
#include "ops/ops.h"

namespace duskdet::cuda {
namespace {

bool is_spp_level(const NodeMatcher& matcher, ValueId id, const DeviceProperties& device) {
  const Pool* op = matcher.op_of<Pool>(id);
  return op && suits_spp(*op, matcher.input_shape(id), matcher.schedule().shapes[id], device);
}

KernelGroup match_spp(const NodeMatcher& matcher, ValueId id, const DeviceProperties& device) {
  KernelGroup group{Fusion::kSpp, {id}};
  for (const ValueId other : matcher.free_siblings(id)) {
    if (is_spp_level(matcher, other, device) && group.nodes.size() < kMaxSppLevels)
      group.nodes.push_back(other);
  }
  return group;
}

// Whether `id` is a depthwise convolution that feeds a projection.
bool begins_projection(const NodeMatcher& matcher, ValueId id) {
  const Convolution* op = matcher.op_of<Convolution>(id);
  if (!op || !is_16_bit_float(matcher.schedule().types[id].element) || matcher.has_residual(id) ||
      !suits_bottleneck_middle(*op, matcher.input_shape(id).c))
    return false;
  const Convolution* projection = matcher.op_of<Convolution>(matcher.sole_reader(id));
  return projection && suits_projection(*projection);
}

bool upsamples_by_two(const NodeMatcher& matcher, ValueId id) {
  const Upsample* op = matcher.op_of<Upsample>(id);
  return op && op->stride == 2 && op->scale == 1;
}

bool can_fuse_horizontally(const NodeMatcher& matcher, ValueId first, ValueId second) {
  const auto is_plain = [&](ValueId id) {
    const Convolution* op = matcher.op_of<Convolution>(id);
    return op && op->groups == 1 && op->window == Window{} && !matcher.has_residual(id) &&
           !upsamples_by_two(matcher, matcher.sole_reader(id));
  };
  if (!is_plain(first) || !is_plain(second)) return false;
  const Convolution& op = *matcher.op_of<Convolution>(first);
  return op.filters % kFilterBand == 0 && op.activation == matcher.op_of<Convolution>(second)->activation;
}

KernelGroup match_convolutions(const NodeMatcher& matcher, ValueId id) {
  const Convolution* op = matcher.op_of<Convolution>(id);
  if (!op || matcher.has_residual(id) || !is_fusable(op->activation)) return {.nodes = {id}};
  const ValueId next = matcher.sole_reader(id);
  if (begins_projection(matcher, id)) return {Fusion::kBottleneck, {id, next}};
  if (suits_expansion(*op, matcher.input_shape(id).c) && begins_projection(matcher, next)) {
    return {Fusion::kBottleneck, {id, next, matcher.sole_reader(next)}};
  }
  if (upsamples_by_two(matcher, next)) return {Fusion::kConvolutionUpsample, {id, next}};
  for (const ValueId other : matcher.free_siblings(id)) {
    if (can_fuse_horizontally(matcher, id, other)) return {Fusion::kHorizontal, {id, other}};
  }
  return {.nodes = {id}};
}

}  // namespace

std::vector<KernelGroup> group_for_gpu(const Schedule& schedule, const DeviceProperties& device,
                                       bool fuse_convolutions) {
  return group_ops<Fusion>(schedule, [&](const NodeMatcher& matcher, ValueId id) {
    if (is_spp_level(matcher, id, device)) return match_spp(matcher, id, device);
    return fuse_convolutions ? match_convolutions(matcher, id) : KernelGroup{.nodes = {id}};
  });
}

}  // namespace duskdet::cuda
