#include "passes/fold.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace duskdet {
namespace {

class ConstantFolder {
 public:
  ConstantFolder(Graph& graph, ParameterValues& values) : graph_(graph), values_(values) {}

  // `norm` follows `convolution`, which has no bias, activation or other reader.
  Convolution fold_into(Convolution convolution, const BatchNorm& norm) {
    // Layers that share weights share their batch norm too, so it is folded only once.
    const auto [bias, is_new] = folded_biases_.try_emplace(convolution.weights);
    if (is_new)
      bias->second = add_parameter(Parameter::Role::kBias, scale_filters(values_[convolution.weights], norm));
    convolution.bias = bias->second;
    convolution.activation = norm.activation;
    return convolution;
  }

  // A batch norm on its own is folded into a depthwise identity.
  Convolution fold_alone(const BatchNorm& norm, int channels) {
    const ParameterId ones = add_parameter(Parameter::Role::kWeights, std::vector<float>(channels, 1));
    return fold_into({.filters = channels, .groups = channels, .weights = ones}, norm);
  }

  void give_bias(Convolution& convolution) {
    convolution.bias = add_parameter(Parameter::Role::kBias, std::vector<float>(convolution.filters));
  }

  void resolve_factors(Add& add, std::size_t inputs, std::size_t channels) {
    std::vector<float> factors(inputs * channels), column(inputs);
    for (std::size_t c = 0; c < channels; ++c) {
      for (std::size_t i = 0; i < inputs; ++i)
        column[i] = values_[*add.weights][add.per_channel ? i * channels + c : i];
      normalize(column, add.normalization);
      for (std::size_t i = 0; i < inputs; ++i) factors[i * channels + c] = column[i];
    }
    add.weights = add_parameter(Parameter::Role::kShortcutWeights, std::move(factors));
    add.per_channel = true;
    add.normalization = Add::Normalization::kNone;
  }

 private:
  // Returns the bias that goes with the scaled filters. In double precision, as Darknet does it.
  std::vector<float> scale_filters(std::vector<float>& weights, const BatchNorm& norm) const {
    std::vector<float> bias = values_[norm.bias];
    const std::size_t per_filter = weights.size() / bias.size();
    for (std::size_t f = 0; f < bias.size(); ++f) {
      const double factor =
          values_[norm.scale][f] / std::sqrt(double{values_[norm.variance][f]} + kBatchNormEpsilon);
      bias[f] = static_cast<float>(bias[f] - factor * values_[norm.mean][f]);
      for (float& weight : std::span(weights).subspan(f * per_filter, per_filter)) {
        weight = static_cast<float>(weight * factor);
      }
    }
    return bias;
  }

  static void normalize(std::vector<float>& weights, Add::Normalization normalization) {
    if (normalization == Add::Normalization::kNone) return;
    const float largest = std::ranges::max(weights);
    float sum = kNormalizationFloor;
    for (float& weight : weights) {
      weight =
          normalization == Add::Normalization::kRelu ? std::max(weight, 0.001f) : std::exp(weight - largest);
      sum += weight;
    }
    for (float& weight : weights) weight /= sum;
  }

  ParameterId add_parameter(Parameter::Role role, std::vector<float> values) {
    graph_.parameters.push_back({.role = role, .count = std::ssize(values)});
    values_.push_back(std::move(values));
    return static_cast<ParameterId>(values_.size()) - 1;
  }

  Graph& graph_;
  ParameterValues& values_;
  std::map<ParameterId, ParameterId> folded_biases_;
};

}  // namespace

void fold_parameters(Graph& graph, ParameterValues& values, std::span<const ValueId> observable,
                     Shape input) {
  const std::vector<Shape> shapes = infer_shapes(graph.nodes, input);
  const std::vector<int> readers = count_readers(graph.nodes, observable);
  ConstantFolder folder(graph, values);
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (const auto* norm = std::get_if<BatchNorm>(&node.op)) {
      Node& source = graph.nodes[node.inputs[0]];
      const auto* convolution = std::get_if<Convolution>(&source.op);
      if (convolution && !convolution->bias && convolution->activation == Activation::kLinear &&
          readers[node.inputs[0]] == 1) {
        node = {folder.fold_into(*convolution, *norm), source.inputs, node.layer};
        source.op =
            Activate{Activation::kLinear};  // Nothing reads it now, and no back end should prepare it.
      } else {
        node.op = folder.fold_alone(*norm, shapes[id].c);
      }
    } else if (auto* add = std::get_if<Add>(&node.op); add && add->weights) {
      folder.resolve_factors(*add, node.inputs.size(), shapes[id].c);
    }
  }
  for (Node& node : graph.nodes) {
    if (auto* convolution = std::get_if<Convolution>(&node.op); convolution && !convolution->bias) {
      folder.give_bias(*convolution);
    }
  }
}

}  // namespace duskdet
