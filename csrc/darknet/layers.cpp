// Lowers each kind of body layer to the graph's ops.
#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <utility>

#include "core/errors.h"
#include "core/limits.h"
#include "darknet/builder.h"

namespace duskdet::darknet {
namespace {

using Role = Parameter::Role;

// In the order of NormalizeChannels::Kind.
constexpr std::array<std::string_view, 3> kChannelActivations = {
    "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval"};

// Darknet runs ReLU for a name that it does not know, so the file alone does not say which of the two the
// weights were trained with.
void refuse_synonym(const Section& section) {
  static const std::map<std::string_view, Activation> kSynonyms = {
      {"silu", Activation::kSwish},      {"sigmoid", Activation::kLogistic},
      {"leakyrelu", Activation::kLeaky}, {"lrelu", Activation::kLeaky},
      {"identity", Activation::kLinear}, {"none", Activation::kLinear},
      {"hardtanh", Activation::kHardtan}};
  const std::string given = section.word("activation", {});
  std::string plain;
  for (const unsigned char c : given) {
    if (std::isalnum(c)) plain += static_cast<char>(std::tolower(c));
  }
  const auto synonym = kSynonyms.find(plain);
  if (synonym == kSynonyms.end()) return;
  section.fail("activation", text("unknown activation ", quote(given), ". Darknet's name for it is `",
                                  name_of(synonym->second), "`",
                                  synonym->second == Activation::kLeaky ? ", whose slope is 0.1." : "."));
}

Activation read_activation(const Section& section, Activation fallback) {
  if (section.word("activation", {}) == "revleaky") return Activation::kLeaky;
  refuse_synonym(section);
  return static_cast<Activation>(
      section.choice("activation", kActivationNames, static_cast<std::size_t>(fallback)));
}

int read_extent(const Section& section, std::string_view key, int fallback, int lowest = 1) {
  return section.integer(key, fallback, lowest, limits::kWindow);
}

Size read_strides(const Section& section) {
  const int stride = read_extent(section, "stride", 1);
  return {read_extent(section, "stride_x", stride), read_extent(section, "stride_y", stride)};
}

Window with_strides(Axis axis, Size strides) {
  Window window{axis, axis};
  window.x.stride = strides.width;
  window.y.stride = strides.height;
  return window;
}

std::string describe(const Window& window) {
  return text(window.x.size, "x", window.y.size, "/", window.x.stride,
              window.x.stride == window.y.stride ? "" : text(",", window.y.stride));
}

// Filters each channel with the same fixed taps.
ValueId add_fixed_filter(Builder& builder, ValueId input, Window window, std::vector<float> taps) {
  const int channels = builder.shape(input).c;
  const ParameterId weights = builder.add_constant(std::move(taps), std::int64_t{channels} * window.taps());
  return builder.add(
      Convolution{.filters = channels, .groups = channels, .window = window, .weights = weights}, {input});
}

// An antialiased layer runs at stride 1, and a blur takes over its strides.
Size strides_before_blur(const Section& section) {
  return section.flag("antialiasing") ? Size{1, 1} : read_strides(section);
}

ValueId blur_if_antialiased(Builder& builder, ValueId input) {
  const int antialiasing = builder.section().integer("antialiasing", 0);
  if (antialiasing == 0) return input;
  builder.layer().detail += " antialiased";
  const Size strides = read_strides(builder.section());
  if (antialiasing == 2) return add_fixed_filter(builder, input, with_strides({.size = 2}, strides), {0.25f});
  return add_fixed_filter(
      builder, input, with_strides({.size = 3, .pad_before = 1, .pad_after = 1}, strides),
      {1 / 16.f, 2 / 16.f, 1 / 16.f, 2 / 16.f, 4 / 16.f, 2 / 16.f, 1 / 16.f, 2 / 16.f, 1 / 16.f});
}

// The parameters of a convolutional or connected layer.
struct LayerParameters {
  ParameterId bias = 0, weights = 0;
  std::optional<BatchNorm> batch_norm;
};

BatchNorm add_statistics(Builder& builder, ParameterId bias, int channels) {
  return {.bias = bias,
          .scale = builder.add_stored(Role::kScale, channels),
          .mean = builder.add_stored(Role::kMean, channels),
          .variance = builder.add_stored(Role::kVariance, channels)};
}

ValueId add_with_parameters(Builder& builder, ValueId input, Convolution convolution,
                            LayerParameters parameters) {
  convolution.weights = parameters.weights;
  if (!parameters.batch_norm) {
    convolution.bias = parameters.bias;
    return builder.add(convolution, {input});
  }
  parameters.batch_norm->activation = std::exchange(convolution.activation, Activation::kLinear);
  return builder.add(*parameters.batch_norm, {builder.add(convolution, {input})});
}

LayerParameters own_parameters(Builder& builder, int filters, std::int64_t weight_count) {
  const Section& section = builder.section();
  LayerParameters parameters{.bias = builder.add_stored(Role::kBias, filters)};
  if (section.flag("batch_normalize") || section.flag("cbn")) {
    parameters.batch_norm = add_statistics(builder, parameters.bias, filters);
  }
  parameters.weights = builder.add_stored(Role::kWeights, weight_count, filters);
  builder.layer().arrays.back().flipped = section.flag("flipped");
  if (const int loaded = section.integer("numload", 0, 0, filters)) {
    for (StoredArray& array : builder.layer().arrays)
      array.floats_read = array.floats_read / filters * loaded;
  }
  return parameters;
}

LayerParameters shared_parameters(Builder& builder, int filters, std::int64_t weight_count) {
  const Model& model = builder.model();
  const int owner = builder.resolve("share_index", builder.section().integer("share_index", 0));
  const auto& nodes = model.graph.nodes;
  const auto first = std::ranges::find(nodes, owner, &Node::layer);
  const auto* convolution =
      model.section(owner).name == "convolutional" ? &std::get<Convolution>(first->op) : nullptr;
  if (!convolution || convolution->filters != filters ||
      model.graph.parameters[convolution->weights].count != weight_count) {
    builder.section().fail("share_index",
                           text("layer ", owner,
                                " is not a convolutional layer with the same "
                                "filters, size and input channels, so it cannot share its weights."));
  }
  if (convolution->bias) return {.bias = *convolution->bias, .weights = convolution->weights};
  return {.weights = convolution->weights, .batch_norm = std::get<BatchNorm>(std::next(first)->op)};
}

Window convolution_window(const Section& section) {
  const int size = read_extent(section, "size", 1);
  const int dilation = size == 1 ? 1 : read_extent(section, "dilation", 1);
  const int padding = section.flag("pad") ? size / 2 : read_extent(section, "padding", 0, 0);
  if (dilation > 1 && 2 * padding != size - 1) {
    section.fail("dilation",
                 "Darknet sizes a dilated convolution's output correctly only with an odd `size` and "
                 "`pad=1`. Set those, or remove `dilation`.");
  }
  const int border = padding * dilation;
  return with_strides({.size = size, .dilation = dilation, .pad_before = border, .pad_after = border},
                      strides_before_blur(section));
}

ValueId add_pool(Builder& builder, Pool::Kind kind, Size strides) {
  const Section& section = builder.section();
  const int size = read_extent(section, "size", section.integer("stride", 1));
  // `padding` counts both sides together. More than this would leave a window with no cell of the map.
  const int padding = section.integer("padding", size - 1, 0, 2 * (size - 1));
  const Window window =
      with_strides({.size = size, .pad_before = padding / 2, .pad_after = padding - padding / 2}, strides);
  builder.layer().detail = describe(window);
  return builder.add(Pool{kind, window}, {builder.read_previous()});
}

ValueId add_product(Builder& builder, Multiply::Broadcast over) {
  const ValueId factors = builder.read_previous();
  const ValueId source = builder.read_listed("from").front();
  return builder.add(Multiply{over, read_activation(builder.section(), Activation::kLinear)},
                     {source, factors});
}

}  // namespace

ValueId lower_convolutional(Builder& builder) {
  const Section& section = builder.section();
  const ValueId input = builder.read_previous();
  const std::string activation = section.word("activation", "logistic");
  const auto across_channels = std::ranges::find(kChannelActivations, activation);
  const bool normalizes = across_channels != kChannelActivations.end();
  const Convolution convolution{
      .filters = section.integer("filters", 1, 1, limits::kChannels),
      .groups = section.integer("groups", 1, 1, limits::kChannels),
      .window = convolution_window(section),
      .activation = normalizes ? Activation::kLinear : read_activation(section, Activation::kLogistic)};
  builder.layer().detail = text(convolution.filters, " ", describe(convolution.window), " ", activation,
                                convolution.groups > 1 ? text(" groups=", convolution.groups) : "");

  const std::int64_t weight_count = std::int64_t{convolution.filters} *
                                    (builder.shape(input).c / convolution.groups) * convolution.window.taps();
  const auto parameters = section.has("share_index") ? shared_parameters : own_parameters;
  ValueId output = add_with_parameters(builder, input, convolution,
                                       parameters(builder, convolution.filters, weight_count));
  if (normalizes) {
    const auto kind = static_cast<NormalizeChannels::Kind>(across_channels - kChannelActivations.begin());
    output = builder.add(NormalizeChannels{kind}, {output});
  }
  return blur_if_antialiased(builder, output);
}

// A fully connected layer is a convolution whose window is its whole input.
ValueId lower_connected(Builder& builder) {
  const Section& section = builder.section();
  const ValueId input = builder.read_previous();
  const Shape shape = builder.shape(input);
  const Convolution convolution{.filters = section.integer("output", 1, 1, limits::kChannels),
                                .window = {.y = {.size = shape.h}, .x = {.size = shape.w}},
                                .activation = read_activation(section, Activation::kLogistic),
                                .covers_input = true};
  const int outputs = convolution.filters;
  builder.layer().detail = text(outputs, " ", name_of(convolution.activation));
  LayerParameters parameters{
      .bias = builder.add_stored(Role::kBias, outputs),
      .weights = builder.add_stored(Role::kWeights, outputs * shape.values(), outputs)};
  if (section.flag("batch_normalize"))
    parameters.batch_norm = add_statistics(builder, parameters.bias, outputs);
  return add_with_parameters(builder, input, convolution, parameters);
}

ValueId lower_batchnorm(Builder& builder) {
  const ValueId input = builder.read_previous();
  const int channels = builder.shape(input).c;
  return builder.add(add_statistics(builder, builder.add_stored(Role::kBias, channels), channels), {input});
}

ValueId lower_maxpool(Builder& builder) {
  const Section& section = builder.section();
  if (section.flag("maxpool_depth")) {
    builder.layer().detail = "over channels";
    return builder.add(ChannelMax{section.integer("out_channels", 1, 1, limits::kChannels)},
                       {builder.read_previous()});
  }
  return blur_if_antialiased(builder, add_pool(builder, Pool::Kind::kMax, strides_before_blur(section)));
}

ValueId lower_local_avgpool(Builder& builder) {
  return add_pool(builder, Pool::Kind::kMean, read_strides(builder.section()));
}

ValueId lower_avgpool(Builder& builder) { return builder.add(GlobalMean{}, {builder.read_previous()}); }

ValueId lower_route(Builder& builder) {
  const Section& section = builder.section();
  std::vector<ValueId> parts = builder.read_listed("layers");
  const int groups = section.integer("groups", 1, 1, limits::kChannels);
  const int group = section.integer("group_id", 0, 0, groups - 1);
  if (groups > 1) {
    builder.layer().detail = text("group ", group, " of ", groups);
    for (ValueId& part : parts) {
      const int channels = builder.shape(part).c;
      if (channels % groups != 0) {
        section.fail("groups",
                     text("groups=", groups, " does not divide the ", channels, " channels of a source."));
      }
      part = builder.add(Slice{channels / groups * group, channels / groups}, {part});
    }
  }
  return parts.size() == 1 ? parts[0] : builder.add(Concat{}, parts);
}

ValueId lower_shortcut(Builder& builder) {
  static constexpr std::array<std::string_view, 4> kWeightings = {"none", "per_feature", "per_layer",
                                                                  "per_channel"};
  static constexpr std::array<std::string_view, 4> kNormalizations = {"none", "relu", "avg_relu", "softmax"};
  const Section& section = builder.section();
  std::vector<ValueId> inputs = {builder.read_previous()};
  for (const ValueId source : builder.read_listed("from")) inputs.push_back(source);

  Add add{.activation = read_activation(section, Activation::kLinear),
          .alpha = section.real("alpha", 1),
          .beta = section.real("beta", 1)};
  builder.layer().detail = name_of(add.activation);
  if (const std::string_view weighting = kWeightings[section.choice("weights_type", kWeightings, 0)];
      weighting != "none") {
    const std::string_view normalization =
        kNormalizations[section.choice("weights_normalization", kNormalizations, 0)];
    add.per_channel = weighting == "per_channel";
    add.normalization = normalization == "none"      ? Add::Normalization::kNone
                        : normalization == "softmax" ? Add::Normalization::kSoftmax
                                                     : Add::Normalization::kRelu;
    add.weights = builder.add_stored(Role::kShortcutWeights,
                                     std::ssize(inputs) * (add.per_channel ? builder.shape(inputs[0]).c : 1));
    builder.layer().detail += text(" ", weighting);
  }
  return builder.add(add, inputs);
}

ValueId lower_scale_channels(Builder& builder) {
  using enum Multiply::Broadcast;
  return add_product(builder, builder.section().flag("scale_wh") ? kChannels : kPixels);
}

ValueId lower_sam(Builder& builder) { return add_product(builder, Multiply::Broadcast::kNothing); }

ValueId lower_upsample(Builder& builder) {
  const Section& section = builder.section();
  const int stride = read_extent(section, "stride", 2, -limits::kWindow);
  const float scale = section.real("scale", 1);
  if (stride == 0) section.fail("stride", "`stride` cannot be 0.");
  builder.layer().detail = stride > 0 ? text(stride, "x") : text("1/", -stride, "x");
  if (stride > 0) return builder.add(Upsample{stride, scale}, {builder.read_previous()});
  // A negative stride sums blocks instead.
  const Axis block{.size = -stride, .stride = -stride};
  return add_fixed_filter(builder, builder.read_previous(), {block, block}, {scale});
}

ValueId lower_reorg(Builder& builder) {
  const Section& section = builder.section();
  const Reorg reorg{.stride = section.integer("stride", 1, 1, 128),
                    .reverse = section.flag("reverse"),
                    .legacy = section.name == "reorg"};
  builder.layer().detail = text(reorg.reverse ? "x" : "/", reorg.stride);
  return builder.add(reorg, {builder.read_previous()});
}

ValueId lower_activation(Builder& builder) {
  const Activation activation = read_activation(builder.section(), Activation::kLinear);
  builder.layer().detail = name_of(activation);
  return builder.add(Activate{activation}, {builder.read_previous()});
}

ValueId lower_softmax(Builder& builder) {
  const Section& section = builder.section();
  const Softmax softmax{section.integer("groups", 1, 1, limits::kChannels), section.real("temperature", 1)};
  if (softmax.temperature <= 0) section.fail("temperature", "`temperature` must be above 0.");
  return builder.add(softmax, {builder.read_previous()});
}

ValueId lower_dropout(Builder& builder) {
  const float probability = builder.section().real("probability", 0.2f);
  builder.layer().detail = text("p=", probability);
  return builder.add(Dropout{probability}, {builder.read_previous()});
}

ValueId lower_identity(Builder& builder) { return builder.read_previous(); }

}  // namespace duskdet::darknet
