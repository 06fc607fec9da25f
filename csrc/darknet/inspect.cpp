#include "darknet/inspect.h"

#include <algorithm>

#include "core/errors.h"
#include "core/paths.h"
#include "darknet/weights.h"

namespace duskdet::darknet {
namespace {

std::vector<Shape> shapes_at(const Model& model, Size size) {
  if (std::min(size.width, size.height) < 1)
    throw ArgumentError(text("the size must be positive, but is ", size, "."));
  return model.shapes({1, model.input.c, size.height, size.width});
}

}  // namespace

int class_count(const Model& model) {
  int classes = 0;
  for (const Head& head : model.heads) classes = std::max(classes, head.layout.classes);
  return classes;
}

std::vector<Shape> layer_shapes(const Model& model, Size size) {
  const std::vector<Shape> shapes = shapes_at(model, size);
  std::vector<Shape> result;
  for (const Layer& layer : model.layers) result.push_back(shapes[layer.output]);
  return result;
}

std::vector<std::int64_t> layer_flops(const Model& model, Size size) {
  const std::vector<Shape> shapes = shapes_at(model, size);
  std::vector<std::int64_t> result(model.layers.size());
  for (std::size_t id = 1; id < shapes.size(); ++id) {
    const Node& node = model.graph.nodes[id];
    result[node.layer] += static_cast<std::int64_t>(flops(node.op, shapes[node.inputs[0]], shapes[id]));
  }
  return result;
}

void write_partial_weights(const Model& model, const std::filesystem::path& source,
                           const std::filesystem::path& target, int layers) {
  Weights weights = read_leading_weights(model, source);
  if (layers < 1 || layers > weights.layers) {
    throw ArgumentError(text("cannot keep ", layers, " layers: ", utf8_of(source), " holds the first ",
                             weights.layers, " layers of ", model.net().file, "."));
  }
  weights.layers = layers;
  weights.seen = 0;
  write_weights(model, weights, target);
}

}  // namespace duskdet::darknet
