#include "training/trace.h"

#include "core/errors.h"
#include "training/config/read_config.h"
#include "training/config/schedule.h"
#include "training/trainer.h"

namespace duskdet::training {

darknet::Model with_filters(darknet::Model model, const std::map<int, FilterGeometry>& by_layer) {
  for (Node& node : model.graph.nodes) {
    auto* convolution = std::get_if<Convolution>(&node.op);
    if (!convolution || !by_layer.contains(node.layer)) continue;
    const auto [height, width, top, bottom, left, right] = by_layer.at(node.layer);
    std::int64_t& count = model.graph.parameters[convolution->weights].count;
    count = count / convolution->window.taps() * height * width;
    convolution->window = {{height, convolution->window.y.stride, 1, top, bottom},
                           {width, convolution->window.x.stride, 1, left, right}};
  }
  return model;
}

Trace trace_pass(const darknet::Model& model, std::span<const float> parameters, const TracedBatch& batch,
                 const BackendOptions& options) {
  if (batch.shape.c != model.input.c || batch.images.empty())
    throw ArgumentError("the input does not suit the network.");
  model.shapes(batch.shape);
  const TrainingConfig config = darknet::read_training_config(model);
  Session session(model.graph, model.heads, config, options, {});
  session.parameters().write(from_file_order(model, parameters), session.parameters().buffers().values);
  return session.trace({.shape = batch.shape,
                        .images = batch.images,
                        .truths = batch.truths,
                        .batch_info = {.images_seen = batch.images_seen},
                        .stop_layer = last_layer_without_gradient(config, 0)},
                       batch.last_gradient);
}

}  // namespace duskdet::training
