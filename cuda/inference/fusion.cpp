#include "inference/fusion.h"

#include "convolution/bottleneck.h"
#include "convolution/convolution.h"
#include "convolution/fused_activation.h"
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
  if (!op || op->quantized || !is_16_bit_float(matcher.schedule().types[id].element) ||
      matcher.has_residual(id) || !suits_bottleneck_middle(*op, matcher.input_shape(id).c))
    return false;
  const Convolution* projection = matcher.op_of<Convolution>(matcher.sole_reader(id));
  return projection && !projection->quantized && suits_projection(*projection);
}

bool upsamples_by_two(const NodeMatcher& matcher, ValueId id) {
  const Upsample* op = matcher.op_of<Upsample>(id);
  return op && op->stride == 2 && op->scale == 1;
}

bool is_plain_pointwise(const NodeMatcher& matcher, ValueId id) {
  const Convolution* op = matcher.op_of<Convolution>(id);
  return op && op->groups == 1 && op->window == Window{} && is_fusable(op->activation) &&
         !matcher.has_residual(id) && !upsamples_by_two(matcher, matcher.sole_reader(id));
}

bool can_fuse_horizontally(const NodeMatcher& matcher, ValueId first, ValueId second) {
  if (!is_plain_pointwise(matcher, first) || !is_plain_pointwise(matcher, second)) return false;
  const Convolution& op = *matcher.op_of<Convolution>(first);
  return op.filters % kFilterBand == 0 && op.activation == matcher.op_of<Convolution>(second)->activation;
}

// A rectifier never falls, so the largest sum gives the largest result.
bool can_pool_in_stem(const NodeMatcher& matcher, ValueId id) {
  const Pool* pool = matcher.op_of<Pool>(matcher.sole_reader(id));
  const auto halves = [](const Axis& axis, int inputs) {
    return axis.size == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.pad_after < 2 && inputs % 2 == 0;
  };
  const Shape shape = matcher.schedule().shapes[id];
  return pool && pool->kind == Pool::Kind::kMax && halves(pool->window.y, shape.h) &&
         halves(pool->window.x, shape.w) && is_stem(matcher.schedule(), matcher.schedule().nodes[id]) &&
         is_rectifier(matcher.op_of<Convolution>(id)->activation);
}

// A tile must hold all of the first one's filters, so a small map would leave multiprocessors idle.
KernelGroup match_followers(const NodeMatcher& matcher, ValueId id, const DeviceProperties& device) {
  constexpr int kMinPixelsPerMultiprocessor = 32;
  const Schedule& schedule = matcher.schedule();
  const Convolution* op = matcher.op_of<Convolution>(id);
  const auto is_fp16 = [&](ValueId value) { return schedule.types[value].element == ElementType::kFp16; };
  if (!op || op->groups > 1 || is_stem(schedule, schedule.nodes[id]) || !is_fp16(id) ||
      !is_fp16(matcher.input_of(id)) || !is_fusable(op->activation) ||
      !is_fusable_after_sum(op->final_activation) ||
      schedule.shapes[id].pixels() < kMinPixelsPerMultiprocessor * device.multiprocessors)
    return {.nodes = {id}};
  std::vector<ValueId> readers = matcher.free_readers(id);
  std::erase_if(readers, [&](ValueId reader) {
    return !is_plain_pointwise(matcher, reader) || begins_projection(matcher, matcher.sole_reader(reader));
  });
  readers.resize(
      readers.size() > 1 && can_fuse_horizontally(matcher, readers[0], readers[1]) ? 2 : !readers.empty());
  KernelGroup group{Fusion::kFollowed, {id}, true};
  int filters = 0;
  for (const ValueId reader : readers) {
    group.nodes.push_back(reader);
    filters += schedule.shapes[reader].c;
  }
  return filters > 0 && suits_follower(op->filters, filters) ? group : KernelGroup{.nodes = {id}};
}

KernelGroup match_convolutions(const NodeMatcher& matcher, ValueId id) {
  const Convolution* op = matcher.op_of<Convolution>(id);
  if (!op || matcher.has_residual(id) || !is_fusable(op->activation)) return {.nodes = {id}};
  const ValueId next = matcher.sole_reader(id);
  if (begins_projection(matcher, id)) return {Fusion::kBottleneck, {id, next}};
  if (!op->quantized && suits_expansion(*op, matcher.input_shape(id).c) && begins_projection(matcher, next)) {
    return {Fusion::kBottleneck, {id, next, matcher.sole_reader(next)}};
  }
  if (upsamples_by_two(matcher, next)) return {Fusion::kConvolutionUpsample, {id, next}};
  if (can_pool_in_stem(matcher, id)) return {Fusion::kStemPool, {id, next}};
  for (const ValueId other : matcher.free_siblings(id)) {
    if (can_fuse_horizontally(matcher, id, other)) return {Fusion::kHorizontal, {id, other}};
  }
  return {.nodes = {id}};
}

}  // namespace

bool is_stem(const Schedule& schedule, const Node& node) {
  const auto* op = std::get_if<Convolution>(&node.op);
  return op && node.inputs == std::vector{0} &&
         suits_stem(schedule.types[0].element, schedule.shapes[0].c, op->groups, op->window);
}

std::vector<KernelGroup> group_for_gpu(const Schedule& schedule, const DeviceProperties& device,
                                       Features features, bool fuse_convolutions) {
  return group_ops<Fusion>(schedule, [&](const NodeMatcher& matcher, ValueId id) {
    if (is_spp_level(matcher, id, device)) return match_spp(matcher, id, device);
    if (!fuse_convolutions) return KernelGroup{.nodes = {id}};
    const KernelGroup group = match_convolutions(matcher, id);
    return group.kind == Fusion::kNone && features.warpgroups ? match_followers(matcher, id, device) : group;
  });
}

}  // namespace duskdet::cuda
