#include "darknet/model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/errors.h"
#include "core/limits.h"
#include "core/overloaded.h"
#include "darknet/builder.h"

namespace duskdet::darknet {
namespace {

using Words = std::vector<std::string_view>;

struct LayerKind {
  std::string_view name;
  ValueId (*lower)(Builder&);
  Words keys;          // Those in which a typo would silently change the result.
  Words refused_keys;  // Darknet's, which we do not implement.
};

const std::vector<LayerKind>& layer_kinds() {
  static const Words yolo_keys = {"classes",    "mask",     "anchors", "scale_x_y",
                                  "new_coords", "nms_kind", "beta_nms"};
  static const std::vector<LayerKind> kinds = {
      {"convolutional",
       lower_convolutional,
       {"filters", "size", "stride", "padding", "groups", "batch_normalize", "activation", "dilation"},
       {"xnor", "binary", "bin_output", "coordconv", "sway", "rotate", "stretch", "stretch_sway",
        "assisted_excitation", "reverse", "grad_centr"}},
      {"connected", lower_connected, {"output", "batch_normalize", "activation"}, {}},
      {"batchnorm", lower_batchnorm, {}, {}},
      {"maxpool", lower_maxpool, {"size", "stride", "padding"}, {"maxpool_zero_nonmax"}},
      {"local_avgpool", lower_local_avgpool, {"size", "stride", "padding"}, {}},
      {"avgpool", lower_avgpool, {}, {}},
      {"route", lower_route, {"groups", "group_id"}, {}},
      {"shortcut", lower_shortcut, {"activation", "weights_type"}, {}},
      {"scale_channels", lower_scale_channels, {"activation", "scale_wh"}, {}},
      {"sam", lower_sam, {"activation"}, {}},
      {"upsample", lower_upsample, {"stride", "scale"}, {}},
      {"reorg", lower_reorg, {"stride", "reverse"}, {"flatten", "extra"}},
      {"reorg3d", lower_reorg, {"stride", "reverse"}, {}},
      {"activation", lower_activation, {"activation"}, {}},
      {"softmax", lower_softmax, {"groups", "temperature"}, {"tree", "spatial"}},
      {"dropout", lower_dropout, {"probability"}, {}},
      {"cost", lower_identity, {}, {}},
      {"empty", lower_identity, {}, {}},
      {"yolo", lower_yolo, yolo_keys, {"embedding_layer"}},
      {"Gaussian_yolo", lower_yolo, yolo_keys, {}},
      {"region", lower_region, {"classes", "anchors", "softmax"}, {"tree"}},
      {"detection", lower_detection, {"classes", "side", "sqrt", "softmax"}, {}},
  };
  return kinds;
}

const LayerKind& kind_of(const Section& section) {
  static const Words kOutOfScope = {
      "rnn",    "gru",      "lstm",  "crnn", "conv_lstm",     "history",  "contrastive",     "iseg",
      "l2norm", "logistic", "local", "crop", "normalization", "implicit", "deconvolutional", "deconv"};
  const auto& kinds = layer_kinds();
  if (const auto kind = std::ranges::find(kinds, section.name, &LayerKind::name); kind != kinds.end())
    return *kind;
  if (std::ranges::count(kOutOfScope, section.name)) {
    section.fail({}, text("duskdet does not run Darknet's [", section.name, "] layer."));
  }
  if (section.name == "net") section.fail({}, "a second [net] section. Were two cfg files pasted together?");
  Words names;
  for (const LayerKind& kind : kinds) names.push_back(kind.name);
  // Short names lie close together, as [se] and [sam] do, and one that adds to a known name is a variant.
  const auto nearest = nearest_word(section.name, names, std::min<std::size_t>(2, section.name.size() / 4));
  const bool is_slip = nearest && section.name.find(*nearest) == std::string::npos &&
                       section.name.size() <= nearest->size() + 1;
  section.fail({},
               text("unknown section ", quote("[" + section.name + "]"), ". ",
                    is_slip ? text("Did you mean [", *nearest, "]?")
                            : "Darknet has no such layer: this cfg may be for a fork or a PyTorch port."));
}

// The two lines of Darknet build different networks from such a file. One warning says it for all lines.
void warn_of_comment_after_word(Model& model) {
  for (const Section& section : model.sections) {
    for (const std::string_view key : {"activation", "weights_type", "weights_normalization", "yolo_point"}) {
      const std::string word = section.word(key, {});
      if (!section.has(key) || section.entries.find(key)->second.value == word) continue;
      model.warnings.push_back(text(
          section.where(key), "a comment follows ", quote(text(key, "=", word)),
          ". It is skipped, as in hank-ai's Darknet. AlexeyAB's would not recognise the word, so weights "
          "that it trained with this cfg will not fit. Move such comments to lines of their own."));
      return;
    }
  }
}

// Published files are full of unknown keys and stray text, which are harmless unless they were meant to set
// one of `keys`.
void warn_of_typos(Model& model, const Section& section, const Words& keys) {
  const auto warn = [&](const Section::Entry& entry, const auto&... parts) {
    model.warnings.push_back(text(section.file, ":", entry.line, ": ", parts...));
  };
  for (const auto& [key, entry] : section.entries) {
    const auto meant = nearest_word(key, keys, key.size() > 4 ? 2 : 1);
    if (meant && !section.has(*meant) && key != "stride_x" && key != "stride_y") {
      warn(entry, "unknown key ", quote(key), " is ignored, as in Darknet. Did you mean `", *meant, "`?");
    }
  }
  for (const auto& [key, entry] : section.ignored) {
    const auto starts_line = [&value = entry.value](std::string_view known) {
      return value.starts_with(known);
    };
    if (std::ranges::count(keys, key)) {
      warn(entry, "`", key, "` is set twice. As in Darknet, line ", section.entries.at(key).line, " counts.");
    } else if (key.empty() && std::ranges::any_of(keys, starts_line)) {
      warn(entry, quote(entry.value), " is ignored. Write `key=value` on a line of its own.");
    }
  }
}

void check_keys(Builder& builder, const LayerKind& kind) {
  const Section& section = builder.section();
  for (const std::string_view key : kind.refused_keys) {
    if (section.word(key, "0") != "0") {
      section.fail(key, text("duskdet does not support `", key, "` in [", section.name, "]."));
    }
  }
  warn_of_typos(builder.model(), section, kind.keys);
}

// Reports every head that does not fit, since a change of `classes` needs the same edit before each.
void check_head_inputs(const Model& model, const Builder& builder) {
  std::string faults;
  for (const Head& head : model.heads) {
    const int wanted = head.layout.slots * head.layout.entries(), given = builder.shape(head.input).c;
    if (head.layout.is<Yolov1Head>() || given == wanted) continue;
    const Section& before = model.section(model.graph.nodes[head.input].layer);
    const bool by_filters = before.name == "convolutional";
    faults +=
        text(faults.empty() ? "" : "\n", (by_filters ? before : model.section(head.layer)).where("filters"),
             "the head at line ", model.section(head.layer).line, " needs ", head.layout.slots,
             " anchors x (", head.layout.classes, " classes + ", head.layout.first_class_entry(),
             ") = ", wanted, " channels, but gets ", given, ". ",
             by_filters ? text("Set filters=", wanted, " here, or correct `classes` or `mask` there.")
                        : "Correct `classes`, `mask` or the layers before it.");
  }
  if (!faults.empty()) throw CfgError(faults);
}

// How many input pixels one cell of the coarsest head spans, along x and y.
Size coarsest_stride(const Model& model) {
  struct Strides {
    double x = 1, y = 1;
  };
  std::vector<Strides> strides;
  for (const Node& node : model.graph.nodes) {
    const auto both = [](double factor) { return Strides{factor, factor}; };
    const auto of = [](const Window& window) {
      return Strides{1.0 * window.x.stride, 1.0 * window.y.stride};
    };
    const Strides own =
        std::visit(Overloaded{[&](const Convolution& op) { return of(op.window); },
                              [&](const Pool& op) { return of(op.window); },
                              [&](const Upsample& op) { return both(1.0 / op.stride); },
                              [&](const Reorg& op) { return both(op.reverse ? 1.0 / op.stride : op.stride); },
                              [](const auto&) { return Strides{}; }},
                   node.op);
    const Strides before = node.inputs.empty() ? Strides{} : strides[node.inputs[0]];
    strides.push_back({before.x * own.x, before.y * own.y});
  }
  const auto whole = [](double stride) { return static_cast<int>(std::min<double>(stride, limits::kSide)); };
  Size coarsest{1, 1};
  for (const Head& head : model.heads) {
    coarsest = {std::max(coarsest.width, whole(strides[head.input].x)),
                std::max(coarsest.height, whole(strides[head.input].y))};
  }
  return coarsest;
}

// The nearest sizes below and above `input` at which all layers join, trying multiples of ever larger
// strides.
std::string suggest_sizes(const Model& model, Shape input) {
  const auto joins = [&](Size size) {
    if (std::min(size.width, size.height) < 1) return false;
    try {
      infer_shapes(model.graph.nodes, {input.n, input.c, size.height, size.width});
      return true;
    } catch (const ShapeError&) {
      return false;
    }
  };
  for (int stride = 2; stride <= 256; stride *= 2) {
    const Size below{input.w / stride * stride, input.h / stride * stride};
    const Size above{round_up(input.w, stride), round_up(input.h, stride)};
    // A size can join by luck of rounding. The next multiple joins too only if this is the network's stride.
    if (!joins(above) || !joins({above.width + stride, above.height + stride})) continue;
    return joins(below) ? text(" The nearest sizes that work are ", below, " and ", above, ".")
                        : text(" The nearest size that works is ", above, ".");
  }
  return input.size() != model.input.size() && joins(model.input.size())
             ? text(" Use the cfg's own size, ", model.input.size(), ".")
             : "";
}

}  // namespace

std::vector<int> Model::default_outputs() const {
  std::vector<int> outputs;
  for (const Head& head : heads) outputs.push_back(head.layer - 1);
  if (outputs.empty()) outputs.push_back(static_cast<int>(layers.size()) - 1);
  return outputs;
}

std::int64_t Model::parameter_count(int layer) const {
  std::int64_t count = 0;
  for (const StoredArray& array : layers[layer].arrays) count += graph.parameters[array.parameter].count;
  return count;
}

std::vector<Shape> Model::shapes(Shape input_shape) const {
  try {
    return infer_shapes(graph.nodes, input_shape);
  } catch (const ShapeError& error) {
    const Section& at = section(error.layer);
    at.fail({}, text(error.layer < 0 ? "the input" : text("layer ", error.layer, ", [", at.name, "],"),
                     " does not fit at input size ", input_shape.size(), ": ", error.what(), ".",
                     suggest_sizes(*this, input_shape)));
  }
}

Model parse_model(std::string_view cfg_text, const std::string& file) {
  Model model;
  model.sections = parse_sections(cfg_text, file);
  warn_of_comment_after_word(model);
  const Section& net = model.net();
  // A recurrent cfg states no size, and its layers are the reason to refuse it.
  if (!net.has("width") || !net.has("height") || !net.has("channels")) {
    std::for_each(model.sections.begin() + 1, model.sections.end(), kind_of);
  }
  model.input = {.n = 1,
                 .c = net.integer("channels", 0, 1, limits::kChannels),
                 .h = net.integer("height", 0, 1, limits::kSide),
                 .w = net.integer("width", 0, 1, limits::kSide)};
  model.letterbox = net.flag("letter_box");
  warn_of_typos(model, net, {"width", "height", "channels", "letter_box"});

  Builder builder(model);
  model.shapes(model.input);
  for (std::size_t i = 1; i < model.sections.size(); ++i) {
    model.layers.emplace_back();
    const LayerKind& kind = kind_of(builder.section());
    check_keys(builder, kind);
    const ValueId output = kind.lower(builder);
    builder.layer().output = output;
  }
  if (!model.heads.empty() && model.heads[0].layer == 0) {
    model.section(0).fail({}, "a head cannot be the first layer: it needs a layer to feed it.");
  }
  check_head_inputs(model, builder);
  model.shapes(model.input);

  if (const Size stride = coarsest_stride(model);
      model.input.w % stride.width || model.input.h % stride.height) {
    model.warnings.push_back(text(
        net.where("width"), "the size ", model.input.size(), " is not a multiple of the network's stride, ",
        stride, ", so boxes may be slightly off. The next that is: ",
        Size{round_up(model.input.w, stride.width), round_up(model.input.h, stride.height)}, "."));
  }
  return model;
}

}  // namespace duskdet::darknet
