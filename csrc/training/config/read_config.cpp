#include "training/config/read_config.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>

#include "core/errors.h"
#include "core/limits.h"
#include "core/paths.h"

namespace duskdet::darknet {
namespace {

constexpr int kMaxInteger = std::numeric_limits<int>::max();
constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();
constexpr int kMaxPoolTaps = 1 << 16;  // The winner of a window is remembered in 16 bits.
constexpr std::array<std::string_view, 4> kIouKinds = {"iou", "giou", "diou", "ciou"};

float real_within(const Section& section, std::string_view key, float fallback, float lowest, float highest) {
  const float value = section.real(key, fallback);
  if (value >= lowest && value <= highest) return value;
  section.fail(
      key,
      text("`", key, "` is ", value, ", but must be ",
           highest == FLT_MAX ? text("at least ", lowest) : text("from ", lowest, " to ", highest), "."));
}

// A factor that applies either way, so that 0.5 means what 2 does.
float read_range(const Section& section, std::string_view key) {
  const float factor = real_within(section, key, 1, 0, 100);
  return factor == 0 ? 1 : std::max(factor, 1 / factor);
}

void warn_of_ignored(const Section& section, std::initializer_list<std::string_view> keys,
                     std::string_view instead, TrainingConfig& config) {
  for (const std::string_view key : keys) {
    if (section.real(key, 0) != 0) {
      config.warnings.push_back(
          text(section.where(key), "duskdet does not support `", key, "`: ", instead, "."));
    }
  }
}

LearningRateSchedule read_schedule(const Section& net) {
  static constexpr std::array<std::string_view, 8> kPolicies = {"constant", "step",    "steps",  "exp",
                                                                "poly",     "sigmoid", "random", "sgdr"};
  using enum LearningRateSchedule::Policy;
  LearningRateSchedule schedule{
      .policy = static_cast<LearningRateSchedule::Policy>(net.choice("policy", kPolicies, 0)),
      .rate = real_within(net, "learning_rate", 0.001f, 0, FLT_MAX),
      .burn_in = net.integer("burn_in", 0, 0, kMaxInteger),
      .max_batches = net.integer("max_batches", 0, 0, kMaxInteger),
      .power = real_within(net, "power", 4, 0, FLT_MAX),
      .gamma = net.real("gamma", 1),
      .scale = net.real("scale", 1)};
  if (schedule.policy == kStep || schedule.policy == kSigmoid) {
    schedule.step = net.integer("step", 1, 1, kMaxInteger);
  } else if (schedule.policy == kSteps) {
    schedule.steps = net.integers("steps");
    schedule.scales = net.reals("scales");
    if (schedule.steps.empty() || schedule.scales.size() < schedule.steps.size()) {
      net.fail(net.has("scales") ? "scales" : "policy",
               text("policy=steps needs `steps`, and a number in `scales` for each, but there are ",
                    schedule.steps.size(), " steps and ", schedule.scales.size(), " scales."));
    }
  } else if (schedule.policy == kSgdr) {
    schedule.min_rate = real_within(net, "learning_rate_min", 1e-5f, 0, FLT_MAX);
    schedule.cycle = net.integer("sgdr_cycle", std::max(schedule.max_batches, 1), 1, kMaxInteger);
    schedule.cycle_growth = net.integer("sgdr_mult", 2, 1, 1000);
  }
  return schedule;
}

Optimizer read_optimizer(const Section& net) {
  static constexpr std::array<std::string_view, 3> kMethods = {"sgd", "adam", "adamw"};
  constexpr float kBelowOne = 0.999999f;
  const auto method = static_cast<Optimizer::Method>(net.choice("optimizer", kMethods, net.flag("adam")));
  if (net.has("ema_ramp") && net.real("ema_alpha", 0) == 0) {
    net.fail("ema_ramp", "`ema_ramp` needs the decay that it leads up to, such as ema_alpha=0.9995.");
  }
  return {.method = method,
          .momentum = real_within(net, "momentum", 0.9f, 0, 1),
          .decay = real_within(net, "decay", 0.0001f, 0, FLT_MAX),

          .beta1 = real_within(net, "B1", 0.9f, 0, kBelowOne),
          .beta2 = real_within(net, "B2", 0.999f, 0, kBelowOne),
          .epsilon =
              real_within(net, "eps", method == Optimizer::Method::kAdamW ? 1e-8f : 1e-6f, FLT_MIN, FLT_MAX),
          .ema_decay = real_within(net, "ema_alpha", 0, 0, 1),
          .ema_ramp = real_within(net, "ema_ramp", 0, 0, FLT_MAX),
          .max_gradient_norm = real_within(net, "clip_norm", 0, 0, FLT_MAX)};
}

std::optional<AffineRules> read_affine_rules(const Section& net) {
  static constexpr std::array<std::string_view, 2> kKinds = {"darknet", "affine"};
  if (net.choice("augment", kKinds, 0) == 0) return {};
  constexpr AffineRules kUsual;
  return AffineRules{.zoom = real_within(net, "zoom", kUsual.zoom, 0, 0.9f),
                     .stretch = read_range(net, "stretch"),
                     .translate = real_within(net, "translate", kUsual.translate, 0, 0.5f),
                     .mosaic_share = real_within(net, "mosaic_share", kUsual.mosaic_share, 0, 1),
                     .until = net.has("augment_until")
                                  ? net.integer("augment_until", 0, 0, std::numeric_limits<int>::max())
                                  : kNever};
}

std::optional<AlignedRules> read_aligned_rules(const Model& model) {
  static constexpr std::array<std::string_view, 2> kKinds = {"darknet", "aligned"};
  const Section& net = model.net();
  if (net.choice("assignment", kKinds, 0) == 0) return {};
  for (const Head& head : model.heads) {
    if (!has_aligned_loss(head)) {
      const Section& section = model.section(head.layer);
      section.fail({}, text("assignment=aligned is for [yolo] heads, not [", section.name,
                            "]. Remove that key from [net]."));
    }
  }
  constexpr AlignedRules kUsual;
  return AlignedRules{.top_k = net.integer("top_k", kUsual.top_k, 1, kMaxTopK),
                      .score_power = real_within(net, "score_power", kUsual.score_power, 0, 10),
                      .iou_power = real_within(net, "iou_power", kUsual.iou_power, 0, 10),
                      .box_gain = real_within(net, "box_gain", kUsual.box_gain, 0, FLT_MAX)};
}

Augmentation read_augmentation(const Section& net, const Section& last_head) {
  using enum Augmentation::Mix;
  const int mixup = net.integer("mixup", 0);
  const float random = last_head.real("random", 0);
  return {.jitter = real_within(last_head, "jitter", 0.2f, 0, 1),
          .resize = real_within(last_head, "resize", 1, 0.01f, 100),
          .letterbox = net.flag("letter_box"),
          .flip = net.flag("flip", true),
          .hue = real_within(net, "hue", 0, -1, 1),
          .saturation = read_range(net, "saturation"),
          .exposure = read_range(net, "exposure"),
          .blur = net.integer("blur", 0, 0, limits::kWindow),
          .noise = std::min(net.integer("gaussian_noise", 0, 0, kMaxInteger), 127),
          .mix = net.flag("mosaic") || mixup == 3    ? kMosaic
                 : mixup == 1 && !net.flag("cutmix") ? kMixup
                                                     : kNone,
          .clip_to_quadrant = net.flag("mosaic_bound"),
          .max_boxes = last_head.integer("max", 200, 1, kMaxInteger),
          .size_range = random == 1 ? 1.4f : read_range(last_head, "random"),
          .size_step = net.integer("resize_step", 32, 1, limits::kSide),
          .affine = read_affine_rules(net)};
}

std::vector<LayerRules> read_layer_rules(const Model& model, TrainingConfig& config) {
  std::vector<LayerRules> layers(model.layers.size());
  bool frozen = false, only_statistics = false;
  for (int number = static_cast<int>(layers.size()); number-- > 0;) {
    const Section& section = model.section(number);
    const int stop = section.integer("stopbackward", 0, 0, kMaxInteger);
    const float clip = real_within(section, "clip", model.net().real("clip", 0), 0, FLT_MAX);
    only_statistics |= section.flag("train_only_bn");
    const std::int64_t first_update =
        std::max(std::int64_t{section.integer("dont_update", 0)} + 1,
                 std::int64_t{section.integer("burnin_update", 0)} * config.schedule.burn_in);
    const bool convolutional = section.name == "convolutional";
    layers[number] = {.rate = real_within(section, "learning_rate", 1, 0, FLT_MAX),
                      .first_update = frozen || only_statistics ? kNever : first_update,
                      .stop_backward_until = stop == 1 || only_statistics ? kNever : stop,
                      .only_forward = section.flag("onlyforward"),
                      .fixed_statistics = frozen && convolutional,
                      .convolutional = convolutional,
                      .clip = convolutional && clip > 0 ? clip : FLT_MAX};
    frozen |= stop == 1;
    if (section.name == "dropout") {
      real_within(section, "probability", 0.2f, 0, 0.999f);
      warn_of_ignored(section, {"dropblock"}, "single values are dropped instead", config);
    }
    if (config.subdivisions > 1) {
      warn_of_ignored(section, {"cbn"}, "each mini-batch is normalised by its own statistics", config);
    }
  }
  return layers;
}

LossRules read_yolo_loss(const Section& section, bool gaussian, TrainingConfig& config) {
  const std::string loss = section.word("iou_loss", "mse");
  const auto overlap = std::ranges::find(kIouKinds, loss);
  if (loss != "mse" && overlap == kIouKinds.end()) {
    config.warnings.push_back(text(section.where("iou_loss"), "unknown iou_loss ", quote(loss),
                                   ": using iou, as Darknet does. The others are mse, giou, diou and ciou."));
  }
  return {.ignore_threshold = section.real("ignore_thresh", 0.5f),
          .focal = !gaussian && section.flag("focal_loss"),
          .truth_threshold = section.real("truth_thresh", 1),
          .shape_iou_threshold = section.real("iou_thresh", 1),
          .shape_iou_kind = static_cast<IouKind>(section.choice("iou_thresh_kind", kIouKinds, 0)),
          .uses_iou_loss = loss != "mse",
          .iou_kind = static_cast<IouKind>(overlap == kIouKinds.end() ? 0 : overlap - kIouKinds.begin()),
          .box_weight = section.real("iou_normalizer", 0.75f),
          .object_weight = section.real("obj_normalizer", 1),
          // Published cfgs were tuned with Darknet, where this key is inert without the counters.
          .class_weight = section.has("counters_per_class") ? section.real("cls_normalizer", 1) : 1,
          .uncertainty_weight = section.real("uc_normalizer", 1),
          .gradient_weight = section.real("delta_normalizer", 1),
          .max_gradient = real_within(section, "max_delta", FLT_MAX, 0, FLT_MAX),
          .label_smoothing = real_within(section, "label_smooth_eps", 0, 0, 1),
          .smooth_objectness = section.flag("objectness_smooth"),
          .cost_includes_iou = !gaussian && loss != "mse" && section.flag("show_details", true)};
}

LossRules read_region_loss(const Section& section, TrainingConfig& config) {
  warn_of_ignored(section, {"classfix"}, "it is ignored", config);
  return {.ignore_threshold = section.real("thresh", 0.5f),
          .focal = section.flag("focal_loss"),
          .box_weight = section.real("coord_scale", 1),
          .object_weight = section.real("object_scale", 1),
          .class_weight = section.real("class_scale", 1),
          .background_weight = section.real("noobject_scale", 1),
          .match_anchors = section.flag("bias_match"),
          .rescore = section.flag("rescore")};
}

void read_class_weights(const Section& section, HeadRules& rules) {
  const std::vector<int> counts = section.integers("counters_per_class");
  if (counts.empty()) return;
  if (counts.size() != rules.classes.size()) {
    section.fail("counters_per_class", text("`counters_per_class` has ", counts.size(), " numbers for ",
                                            rules.classes.size(), " classes. Give one for each."));
  }
  const auto most = static_cast<float>(std::max(std::ranges::max(counts), 1));
  for (std::size_t k = 0; k < counts.size(); ++k) {
    rules.classes[k].weight =
        std::min(most / static_cast<float>(std::max(counts[k], 1)), rules.loss.max_gradient);
  }
}

void read_class_map(const Section& section, std::vector<ClassRule>& classes) {
  if (!section.has("map")) return;
  const std::string path = section.word("map", {});
  std::ifstream file(path_of(path));
  if (!file) section.fail("map", text("cannot open ", quote(path), ". Correct the path, or remove `map`."));
  for (ClassRule& rule : classes) {
    if (!(file >> rule.target) || rule.target < 0 || rule.target >= std::ssize(classes)) {
      section.fail("map", text(quote(path), " must hold a class number from 0 to ", classes.size() - 1,
                               " for each of the ", classes.size(), " classes."));
    }
  }
}

HeadRules read_head_rules(const Section& section, const HeadLayout& layout, TrainingConfig& config) {
  if (!layout.is<YoloHead>() && !layout.is<GaussianHead>() && !layout.is<RegionHead>()) {
    section.fail({}, text("duskdet runs the [", section.name,
                          "] head, but does not train it. Use [yolo] or [region]."));
  }
  HeadRules rules;
  for (int k = 0; k < layout.classes; ++k) rules.classes.push_back({.target = k});
  if (layout.is<RegionHead>()) {
    rules.loss = read_region_loss(section, config);
  } else {
    rules.loss = read_yolo_loss(section, layout.is<GaussianHead>(), config);
    read_class_weights(section, rules);
    read_class_map(section, rules.classes);
  }
  return rules;
}

void refuse_untrainable_nodes(const Model& model) {
  for (const Node& node : model.graph.nodes) {
    if (const auto* add = std::get_if<Add>(&node.op); add && add->alpha != 1 && node.inputs.size() > 2) {
      model.section(node.layer).fail("alpha", "to train with `alpha`, give `from` a single layer.");
    }
    if (const auto* pool = std::get_if<Pool>(&node.op); pool && pool->window.taps() > kMaxPoolTaps) {
      model.section(node.layer).fail("size", "in training, the limit on a pooling window is 256x256.");
    }
  }
}

}  // namespace

TrainingConfig read_training_config(const Model& model) {
  const Section& net = model.net();
  const int batch = net.integer("batch", 1, 1, limits::kBatch);
  TrainingConfig config{.subdivisions = net.integer("subdivisions", 1, 1, batch),
                        .schedule = read_schedule(net),
                        .optimizer = read_optimizer(net)};
  config.batch = batch / config.subdivisions * config.subdivisions;
  warn_of_ignored(net,
                  {"dynamic_minibatch", "try_fix_nan", "adversarial_lr", "attention", "weights_reject_freq",
                   "equidistant_point", "badlabels_rejection_percentage", "num_sigmas_reject_badlabels",
                   "track", "contrastive"},
                  "it is ignored", config);
  refuse_untrainable_nodes(model);
  config.layers = read_layer_rules(model, config);
  config.aligned = read_aligned_rules(model);
  for (const Head& head : model.heads) {
    config.heads.push_back(read_head_rules(model.section(head.layer), head.layout, config));
  }
  if (!model.heads.empty())
    config.augmentation = read_augmentation(net, model.section(model.heads.back().layer));
  return config;
}

}  // namespace duskdet::darknet
