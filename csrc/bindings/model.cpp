// A parsed cfg, and its weights files.
#include <array>

#include "bindings/bindings.h"
#include "darknet/inspect.h"
#include "math/decode.h"
#include "training/config/read_config.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;
using darknet::Model;
using darknet::Section;

struct LayerSummary {
  std::string kind;
  int line;
  std::vector<int> sources;
  std::string detail;
};

int layer_count(const Model& model) { return static_cast<int>(model.layers.size()); }

std::vector<LayerSummary> summarise_layers(const Model& model) {
  std::vector<LayerSummary> layers;
  for (int i = 0; i < layer_count(model); ++i) {
    layers.push_back(
        {model.section(i).name, model.section(i).line, model.layers[i].sources, model.layers[i].detail});
  }
  return layers;
}

std::vector<std::tuple<int, int, int>> layer_shapes(const Model& model, int width, int height) {
  std::vector<std::tuple<int, int, int>> result;
  for (const Shape shape : darknet::layer_shapes(model, {width, height}))
    result.emplace_back(shape.c, shape.h, shape.w);
  return result;
}

std::vector<std::int64_t> layer_flops(const Model& model, int width, int height) {
  return darknet::layer_flops(model, {width, height});
}

void bind_section(py::module_& module) {
  py::class_<Section>(module, "Section")
      .def_readonly("name", &Section::name)
      .def_readonly("line", &Section::line)
      .def_property_readonly("written",
                             [](const Section& section) {
                               py::dict written;
                               for (const auto& [key, entry] : section.entries)
                                 written[py::str(key)] = entry.value;
                               return written;
                             })
      .def("__contains__", &Section::has, "key"_a)
      .def("line_of", &Section::line_of, "key"_a)
      .def("flag", &Section::flag, "key"_a, "fallback"_a = false)
      .def("integer", py::overload_cast<std::string_view, int>(&Section::integer, py::const_), "key"_a,
           "fallback"_a)
      .def("real", &Section::real, "key"_a, "fallback"_a)
      .def("word", &Section::word, "key"_a, "fallback"_a);
}

// A field of one kind of head. The other kinds have its default.
template <class Kind, class T>
auto field_of(T Kind::* field) {
  return [field](const Head& head) {
    const Kind* kind = head.layout.as<Kind>();
    return (kind ? *kind : Kind{}).*field;
  };
}

std::pair<int, int> head_grid(const Head& head, std::array<int, 3> input) {
  const Size grid = grid_of(head.layout, {.n = 1, .c = input[0], .h = input[1], .w = input[2]});
  return {grid.height, grid.width};
}

void bind_head(py::module_& module) {
  static constexpr std::array kPoints = {"center", "left_top", "right_bottom"};
  static constexpr std::array kFunctions = {"identity", "logistic", "softmax"};
  py::class_<Head>(module, "Head")
      .def_property_readonly(
          "kind", [](const Head& head) { return head.layout.visit([](auto kind) { return kind.kName; }); })
      .def_property_readonly(
          "point",
          [](const Head& head) { return kPoints[static_cast<int>(field_of(&GaussianHead::point)(head))]; })
      .def_readonly("layer", &Head::layer)
      .def_property_readonly("input_layer", [](const Head& head) { return head.layer - 1; })
      .def_property_readonly("anchors",
                             [](const Head& head) {
                               std::vector<std::pair<float, float>> anchors;
                               for (const auto [width, height] : head.anchors)
                                 anchors.emplace_back(width, height);
                               return anchors;
                             })
      .def_readonly("mask", &Head::mask)
      .def_property_readonly("classes", [](const Head& head) { return head.layout.classes; })
      .def_property_readonly("slots", [](const Head& head) { return head.layout.slots; })
      .def_property_readonly("scale_xy", [](const Head& head) { return scale_xy_of(head.layout); })
      .def_property_readonly("new_coords", field_of(&YoloHead::new_coords))
      .def_property_readonly("class_activation",
                             [](const Head& head) {
                               return kFunctions[activation_of(head.layout, heads::Entry::kClass).function];
                             })
      .def_property_readonly("coordinate_step",
                             [](const Head& head) { return head.layout.coordinate_step(); })
      .def_property_readonly("first_class_entry",
                             [](const Head& head) { return head.layout.first_class_entry(); })
      .def_property_readonly("anchors_in_cells",
                             [](const Head& head) { return head.layout.is<RegionHead>(); })
      .def_property_readonly("is_flat", [](const Head& head) { return head.layout.is<Yolov1Head>(); })
      .def_property_readonly("has_aligned_loss", darknet::has_aligned_loss)
      .def("grid", head_grid, "input_shape"_a)
      .def_property_readonly("square_sizes", field_of(&Yolov1Head::square_sizes));
}

}  // namespace

void bind_model(py::module_& module) {
  bind_section(module);
  bind_head(module);
  py::class_<LayerSummary>(module, "Layer")
      .def_readonly("kind", &LayerSummary::kind)
      .def_readonly("line", &LayerSummary::line)
      .def_readonly("sources", &LayerSummary::sources)
      .def_readonly("detail", &LayerSummary::detail);

  py::class_<Model, ModelPointer>(module, "Model")
      .def(py::init([](const std::string& cfg_text, const std::string& cfg_name) {
             return darknet::parse_model(cfg_text, cfg_name);
           }),
           "cfg_text"_a, "cfg_name"_a)
      .def_property_readonly("width", [](const Model& model) { return model.input.w; })
      .def_property_readonly("height", [](const Model& model) { return model.input.h; })
      .def_property_readonly("channels", [](const Model& model) { return model.input.c; })
      .def_readonly("letterbox", &Model::letterbox)
      .def_property_readonly("classes", darknet::class_count)
      .def_property_readonly("nms_kind",
                             [](const Model& model) { return model.nms.by_distance ? "distance" : "iou"; })
      .def_property_readonly("nms_beta", [](const Model& model) { return model.nms.beta; })
      .def_property_readonly("warnings", [](const Model& model) { return lenient_strs(model.warnings); })
      .def_property_readonly("layers", summarise_layers)
      .def_readonly("heads", &Model::heads)
      .def_property_readonly("default_outputs", &Model::default_outputs)
      .def_readonly("sections", &Model::sections)
      .def_property_readonly("net", &Model::net)
      .def("layer_shapes", layer_shapes, "width"_a, "height"_a)
      .def("layer_flops", layer_flops, "width"_a, "height"_a)
      .def("layer_parameters", [](const Model& model) {
        std::vector<std::int64_t> counts;
        for (int i = 0; i < layer_count(model); ++i) counts.push_back(model.parameter_count(i));
        return counts;
      });

  module.attr("BATCH_NORM_EPSILON") = kBatchNormEpsilon;
  module.def(
      "weights_header", [](std::int64_t seen) { return py::bytes(darknet::weights_header(seen)); }, "seen"_a);
  module.def(
      "doubt_about_weights",
      [](const Path& path) { return lenient_str(darknet::doubt_about_weights(path).value_or("")); },
      "path"_a);
  module.def("write_partial_weights", darknet::write_partial_weights, "model"_a, "source"_a, "target"_a,
             "layers"_a, ReleaseGil());
}

}  // namespace duskdet::bindings
