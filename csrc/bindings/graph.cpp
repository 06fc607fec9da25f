// A folded graph as Python data, from which other formats are written.
#include <array>

#include "bindings/bindings.h"
#include "engine/engine.h"
#include "passes/alias.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

template <class Enum, class... Names>
const char* pick(Enum value, Names... names) {
  return std::array<const char*, sizeof...(names)>{names...}[static_cast<std::size_t>(value)];
}

// Pairs are (y, x); `pads` is (top, left, bottom, right).
py::dict with_window(py::dict fields, const Window& window) {
  const auto [y, x] = window;
  return py::dict(**fields, "size"_a = std::pair(y.size, x.size), "stride"_a = std::pair(y.stride, x.stride),
                  "dilation"_a = std::pair(y.dilation, x.dilation),
                  "pads"_a = std::tuple(y.pad_before, x.pad_before, y.pad_after, x.pad_after));
}

py::object byte_type(ValueType type) {
  if (type.element != ElementType::kUint8) return py::none();
  return py::make_tuple(type.scale, type.zero_point);
}

py::array_t<float> to_array(const std::vector<float>& values) {
  return py::array_t<float>(std::ssize(values), values.data());
}

struct Attributes {
  const ParameterValues& values;
  std::span<const QuantizedFilters> quantized;
  Shape input;
  ValueType input_type;

  py::array_t<float> array(ParameterId id, const std::vector<py::ssize_t>& shape) const {
    return py::array_t<float>(shape, values[id].data());
  }

  py::dict operator()(const Convolution& op) const {
    const std::vector<py::ssize_t> shape{op.filters, input.c / op.groups, op.window.y.size, op.window.x.size};
    py::dict fields("filters"_a = op.filters, "groups"_a = op.groups, "activation"_a = name_of(op.activation),
                    "final_activation"_a = name_of(op.final_activation));
    if (op.quantized) {
      const QuantizedFilters& filters = quantized[*op.quantized];
      fields["bias"] = to_array(filters.bias);
      fields["quantized"] =
          py::dict("weights"_a = py::array_t<std::int8_t>(shape, filters.weights.data()),
                   "scales"_a = to_array(filters.scales), "factors"_a = to_array(filters.factors),
                   "input"_a = byte_type(filters.input), "reads_bytes"_a = input_type == filters.input);
    } else {
      fields["bias"] = to_array(values[*op.bias]);
      fields["weights"] = array(op.weights, shape);
    }
    return with_window(fields, op.window);
  }
  py::dict operator()(const Activate& op) const { return py::dict("activation"_a = name_of(op.activation)); }
  py::dict operator()(const NormalizeChannels& op) const {
    return py::dict("kind"_a = pick(op.kind, "relu", "exp", "exp_below_max"));
  }
  py::dict operator()(const Pool& op) const {
    return with_window(py::dict("kind"_a = pick(op.kind, "max", "mean")), op.window);
  }
  py::dict operator()(const ChannelMax& op) const { return py::dict("channels"_a = op.channels); }
  py::dict operator()(const Slice& op) const {
    return py::dict("begin"_a = op.begin, "channels"_a = op.channels);
  }
  py::dict operator()(const Add& op) const {
    py::object weights = py::none();
    if (op.weights) weights = array(*op.weights, {std::ssize(values[*op.weights]) / input.c, input.c});
    return py::dict("activation"_a = name_of(op.activation), "weights"_a = weights, "alpha"_a = op.alpha,
                    "beta"_a = op.beta);
  }
  py::dict operator()(const Multiply& op) const {
    return py::dict("over"_a = pick(op.over, "nothing", "pixels", "channels"),
                    "activation"_a = name_of(op.activation));
  }
  py::dict operator()(const Upsample& op) const {
    return py::dict("stride"_a = op.stride, "scale"_a = op.scale);
  }
  py::dict operator()(const Reorg& op) const {
    const Shape wide = wide_shape(op, input);
    return py::dict("stride"_a = op.stride, "reverse"_a = op.reverse,
                    "wide_shape"_a = std::tuple(wide.c, wide.h, wide.w));
  }
  py::dict operator()(const Softmax& op) const {
    return py::dict("groups"_a = op.groups, "temperature"_a = op.temperature);
  }
  template <class Other>
  py::dict operator()(const Other&) const {
    return {};
  }
};

py::tuple inference_graph(const darknet::Model& model, const Path& weights_path,
                          const std::vector<int>& layers, int width, int height,
                          const std::vector<LayerCalibration>& calibration) {
  const Shape input{1, model.input.c, height, width};
  model.shapes(input);
  FoldedModel folded = load_for_inference(model, weights_path);
  apply_calibration(folded, model, calibration);
  Schedule schedule = select_for_inference(folded.graph, input, values_of_layers(model, layers));
  // Where values are rounded depends on the residuals that convolutions take in.
  if (!calibration.empty()) fuse_epilogues(schedule);
  assign_8_bit_types(schedule, folded.quantized);
  py::list nodes;
  for (std::size_t id = 0; id < schedule.nodes.size(); ++id) {
    const Node& node = schedule.nodes[id];
    const Shape shape = schedule.shapes[id];
    const ValueId source = node.inputs.empty() ? 0 : node.inputs[0];
    const Attributes attributes{folded.values, folded.quantized, schedule.shapes[source],
                                schedule.types[source]};
    nodes.append(py::dict("op"_a = name_of(node.op), "inputs"_a = node.inputs, "layer"_a = node.layer,
                          "shape"_a = std::tuple(shape.c, shape.h, shape.w),
                          "byte_type"_a = byte_type(schedule.types[id]),
                          "attributes"_a = std::visit(attributes, node.op)));
  }
  return py::make_tuple(nodes, schedule.outputs);
}

}  // namespace

void bind_graph(py::module_& module) {
  module.def("inference_graph", inference_graph, "model"_a, "weights_path"_a, "layers"_a, "width"_a,
             "height"_a, "calibration"_a = py::list());
}

}  // namespace duskdet::bindings
