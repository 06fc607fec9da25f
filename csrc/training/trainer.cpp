#include "training/trainer.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "training/config/read_config.h"
#include "training/config/schedule.h"

namespace duskdet {
namespace {

using darknet::Model;
using darknet::StoredArray;
using training::Truths;

TrainingConfig checked_config(const Model& model, const training::ProcessGroup& group) {
  if (model.heads.empty()) {
    model.net().fail(
        {}, "there is nothing to train for: the network has no [yolo], [Gaussian_yolo] or [region].");
  }
  if (group.rank < 0 || group.rank >= group.ranks) {
    throw ArgumentError(text("there is no rank ", group.rank, " among ", group.ranks, "."));
  }
  TrainingConfig config = darknet::read_training_config(model);
  if (const std::int64_t parts = std::int64_t{config.subdivisions} * group.ranks; config.batch % parts != 0) {
    model.net().fail("batch",
                     text(group.ranks, " ranks with subdivisions=", config.subdivisions,
                          " cannot share batch=", config.batch, ". Make `batch` a multiple of ", parts, "."));
  }
  return config;
}

// What the file does not give starts as in Darknet.
darknet::Weights starting_weights(const Model& model, const std::optional<std::filesystem::path>& path,
                                  std::uint64_t seed) {
  darknet::Weights weights =
      path ? darknet::read_leading_weights(model, *path) : darknet::Weights{from_file_order(model, {})};
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    for (const StoredArray& array : model.layers[layer].arrays) {
      if (array.rows == 0) continue;
      std::vector<float>& values = weights.values[array.parameter];
      const float bound = std::sqrt(2.f / static_cast<float>(values.size() / array.rows));
      Random random(seed, RandomStream::kWeights, layer);
      for (float& value : std::span(values).subspan(layer < weights.layers ? array.floats_read : 0)) {
        value = random.between(-bound, bound);
      }
    }
  }
  return weights;
}

// A new head starts with boxes near its anchors, and with few objects. Else the first steps would spend
// themselves on the background (Lin et al., Focal Loss, 2017).
void start_heads_quietly(const Model& model, darknet::Weights& weights) {
  constexpr float kWeightScale = 0.1f, kObjectnessLogit = -5;
  for (const Head& head : model.heads) {
    ValueId value = head.input;
    if (std::holds_alternative<Activate>(model.graph.nodes[value].op))
      value = model.graph.nodes[value].inputs[0];
    const Node& node = model.graph.nodes[value];
    const auto* convolution = std::get_if<Convolution>(&node.op);
    if (!convolution || !convolution->bias || node.layer < weights.layers) continue;
    for (float& weight : weights.values[convolution->weights]) weight *= kWeightScale;
    for (int slot = 0; slot < head.layout.slots; ++slot) {
      weights.values[*convolution->bias][slot * head.layout.entries() + head.layout.objectness_entry()] =
          kObjectnessLogit;
    }
  }
}

// Adds the remedy that suits training to a lack of memory.
template <class Work>
auto with_memory_advice(const Model& model, int mini_batch, int subdivisions, const Work& work) {
  try {
    return work();
  } catch (const OutOfMemory& error) {
    int more = subdivisions + 1;
    while (mini_batch > 1 && mini_batch * subdivisions % more != 0) ++more;
    throw OutOfMemory(text(model.net().where("subdivisions"), "a mini-batch of ", mini_batch,
                           " does not fit. ",
                           mini_batch > 1 ? text("Set subdivisions=", more, " or more, or use") : "Use",
                           " a smaller `width` and `height`. The cause: ", error.what()));
  }
}

}  // namespace

std::vector<float> in_file_order(const Model& model, const ParameterValues& values) {
  std::vector<float> stored;
  for (const darknet::Layer& layer : model.layers) {
    for (const StoredArray& array : layer.arrays) {
      stored.insert(stored.end(), values[array.parameter].begin(), values[array.parameter].end());
    }
  }
  return stored;
}

ParameterValues from_file_order(const Model& model, std::span<const float> stored) {
  ParameterValues values;
  for (const Parameter& parameter : model.graph.parameters) values.push_back(neutral_values(parameter));
  if (stored.empty()) return values;
  if (const std::size_t wanted = in_file_order(model, values).size(); stored.size() != wanted) {
    throw WeightsError(text(model.net().file, " has ", wanted, " parameters, but was given ", stored.size(),
                            ". They are for another network."));
  }
  for (const darknet::Layer& layer : model.layers) {
    for (const StoredArray& array : layer.arrays) {
      std::vector<float>& own = values[array.parameter];
      std::ranges::copy(stored.first(own.size()), own.begin());
      stored = stored.subspan(own.size());
    }
  }
  return values;
}

Trainer::Trainer(std::shared_ptr<const Model> model, const std::optional<std::filesystem::path>& weights,
                 const TrainerOptions& options)
    : model_(std::move(model)),
      config_(checked_config(*model_, options.group)),
      group_(options.group),
      seed_(options.seed),
      image_cache_bytes_(options.image_cache_bytes),
      session_(model_->graph, model_->heads, config_, options.backend, group_) {
  darknet::Weights start = starting_weights(*model_, weights, seed_);
  if (config_.aligned) start_heads_quietly(*model_, start);
  loaded_layers_ = start.layers;
  if (!options.clear && loaded_layers_ == std::ssize(model_->layers))
    seen_ = std::max<std::int64_t>(start.seen, 0);
  iteration_ = seen_ / config_.batch;
  session_.parameters().write(start.values, session_.parameters().buffers().values);
  // Sound networks stay below a thousand or so. Weights that work though they were once blown up may go on.
  max_sound_value_ = std::max(1e6f, 100 * session_.parameters().largest_magnitude(start.values));
}

float Trainer::rate(std::int64_t iteration) const {
  return learning_rate(config_.schedule, iteration, seed_);
}

std::string Trainer::description() { return session_.device().description(); }

std::int64_t Trainer::iteration() {
  const std::lock_guard lock(mutex_);
  return iteration_;
}

bool Trainer::has_average() {
  const std::lock_guard lock(mutex_);
  return has_average_;
}

std::size_t Trainer::peak_bytes() {
  const std::lock_guard lock(mutex_);
  return session_.device().peak_bytes() + (image_cache_ ? image_cache_->borrowed_bytes() : 0);
}

// A drawn size at which the layers do not join gives way to the cfg's own.
Shape Trainer::mini_batch_shape(std::int64_t done) const {
  Shape shape = model_->input;
  if (const Size size = input_size(config_, shape.size(), done, seed_); size != shape.size()) {
    try {
      shape = infer_shapes(model_->graph.nodes, {1, shape.c, size.height, size.width})[0];
    } catch (const ShapeError&) {
    }
  }
  shape.n = rank_batch_size() / config_.subdivisions;
  return shape;
}

Shape Trainer::usual_mini_batch_shape() const {
  const Shape input = model_->input;
  return {rank_batch_size() / config_.subdivisions, input.c, input.h, input.w};
}

void Trainer::run_mini_batch(const training::MiniBatch& batch) {
  with_memory_advice(*model_, batch.shape.n, config_.subdivisions, [&] { session_.run(batch); });
}

void Trainer::clear_stale_gradients() {
  if (has_stale_gradients_) session_.parameters().clear_gradients();
  has_stale_gradients_ = false;
}

StepReport Trainer::Pending::wait() {
  const training::LossState after = state();
  report.loss = after.loss;
  report.has_exploded = after.has_exploded;
  return report;
}

Trainer::Pending Trainer::queue_update(Shape mini_batch, const ImagesFrom& images,
                                       std::span<const Truths> truths) {
  const int count = mini_batch.n, all = config_.subdivisions * group_.ranks;
  UpdateSettings update = update_settings(config_, iteration_ + 1, seed_);
  update.images = static_cast<float>(count * all);
  update.mini_batches = all;
  update.max_sound_value = max_sound_value_;
  if (!has_average_ && update.average != UpdateSettings::Average::kIdle) {
    update.average = UpdateSettings::Average::kUpdate;
    update.ema_decay = 0;
  }
  clear_stale_gradients();
  has_stale_gradients_ = true;
  for (int own = 0; own < config_.subdivisions; ++own) {
    const int number = group_.rank * config_.subdivisions + own;
    const training::MiniBatchInfo batch_info{
        .dropout_key = Random(seed_, RandomStream::kDropout, iteration_, number).bits(),
        .images_seen = seen_ + (number + 1) * count,
        .later_mini_batches = all - 1 - number,
        .loss_weight = 1 / (update.images * static_cast<float>(model_->heads.size())),
        .update = update};
    run_mini_batch({mini_batch, images(own * count, count), truths.subspan(own * count, count), batch_info,
                    last_layer_without_gradient(config_, iteration_), own + 1 == config_.subdivisions});
  }
  has_stale_gradients_ = false;
  has_average_ |= update.average != UpdateSettings::Average::kIdle;
  seen_ += count * all;
  return {{++iteration_, 0, update.rate, mini_batch.size()}, session_.loss_state_later()};
}

StepReport Trainer::step_on(Shape shape, std::span<const float> images, std::span<const Truths> truths) {
  const std::lock_guard lock(mutex_);
  if (shape.c != model_->input.c || std::min({shape.n, shape.h, shape.w}) < 1 || shape.n > limits::kBatch) {
    throw ArgumentError(text("the batch must have the shape (1 to ", limits::kBatch, " images, ",
                             model_->input.c, ", height, width), but has (", shape.n, ", ", shape.c, ", ",
                             shape.h, ", ", shape.w, ")."));
  }
  if (shape.n % config_.subdivisions != 0) {
    throw ArgumentError(text("the cfg has subdivisions=", config_.subdivisions,
                             ", so the batch must hold a multiple of that, but it has ", shape.n,
                             " images."));
  }
  const std::size_t image_values = images.size() / shape.n;
  shape.n /= config_.subdivisions;
  model_->shapes(shape);
  Pending pending = queue_update(
      shape, [&](int first, int count) { return images.subspan(first * image_values, count * image_values); },
      truths);
  return pending.wait();
}

void Trainer::set_labels(std::vector<Truths> labels) {
  const std::lock_guard lock(mutex_);
  if (labels.empty()) throw ArgumentError("the training set has no images.");
  if (model_->input.c > kMaxImageChannels) {
    model_->net().fail("channels", text("images have at most ", kMaxImageChannels, " channels."));
  }
  image_cache_.reset();
  sampler_.reset();
  const Shape largest = mini_batch_shape(0);
  model_->shapes(largest);
  with_memory_advice(*model_, largest.n, config_.subdivisions, [&] {
    session_.reserve(largest, last_layer_without_gradient(config_, config_.schedule.max_batches));
  });
  training::Device& device = session_.device();
  image_cache_.emplace(device, image_cache_bytes_ < 0 ? device.room_for_images() : image_cache_bytes_);
  sampler_.emplace(config_.augmentation, config_.batch, seed_, std::move(labels));
}

const Sampler& Trainer::sampler() const {
  if (!sampler_) throw ArgumentError("there is no training set yet: call `set_labels` first.");
  return *sampler_;
}

bool Trainer::cache_image(int index, const training::HostImage& image) {
  const std::lock_guard lock(mutex_);
  if (index < 0 || index >= sampler().images())
    throw ArgumentError(text("the training set has no image ", index, "."));
  return image_cache_->cache(index, image);
}

std::vector<int> Trainer::missing_among(std::int64_t iteration, int first, int count) const {
  std::set<int> missing;
  for (int i = first; i < first + count; ++i) {
    for (const int index : sampler().images_of(iteration, i)) {
      if (!image_cache_->is_cached(index)) missing.insert(index);
    }
  }
  return {missing.begin(), missing.end()};
}

std::vector<int> Trainer::missing_images(std::int64_t iteration) {
  const std::lock_guard lock(mutex_);
  return missing_among(iteration, group_.rank * rank_batch_size(), rank_batch_size());
}

// `shape` is that of a mini-batch, of which the samples may make several.
Trainer::DrawnBatch Trainer::draw(std::int64_t iteration, int first, int count, Shape shape,
                                  const training::HostImages& images) {
  const Sampler& source = sampler();
  image_cache_->stage(images);
  DrawnBatch batch{shape};
  for (int i = first; i < first + count; ++i) {
    Sampler::LabelledSample drawn = source.draw(iteration, i, shape.size(), *image_cache_);
    batch.samples.push_back(drawn.sample);
    batch.truths.push_back(std::move(drawn.truths));
  }
  return batch;
}

Trainer::DrawnBatch Trainer::draw_rank_batch(std::int64_t iteration, const training::HostImages& images) {
  return draw(iteration, group_.rank * rank_batch_size(), rank_batch_size(), mini_batch_shape(iteration),
              images);
}

std::vector<StepReport> Trainer::collect(std::size_t left_pending) {
  std::vector<StepReport> reports;
  for (; pending_.size() > left_pending; pending_.erase(pending_.begin()))
    reports.push_back(pending_.front().wait());
  return reports;
}

std::vector<StepReport> Trainer::step(const training::HostImages& images) {
  const std::lock_guard lock(mutex_);
  const DrawnBatch rank_batch = draw_rank_batch(iteration_, images);
  pending_.push_back(queue_update(
      rank_batch.shape,
      [&](int first, int count) { return std::span(rank_batch.samples).subspan(first, count); },
      rank_batch.truths));
  // With one update always in its queue, the device never waits for the host.
  return collect(session_.device().is_asynchronous() ? 1 : 0);
}

std::vector<StepReport> Trainer::finish() {
  const std::lock_guard lock(mutex_);
  return collect(0);
}

AugmentedBatch Trainer::augment(std::int64_t iteration, const training::HostImages& images) {
  const std::lock_guard lock(mutex_);
  const DrawnBatch rank_batch = draw_rank_batch(iteration, images);
  const std::size_t count = rank_batch.shape.n, values = rank_batch.shape.values();
  AugmentedBatch batch{rank_batch.shape, std::vector<float>(values * config_.subdivisions),
                       rank_batch.truths};
  batch.shape.n = rank_batch_size();
  for (int part = 0; part < config_.subdivisions; ++part) {
    session_.augment({.shape = rank_batch.shape,
                      .images = std::span(rank_batch.samples).subspan(part * count, count),
                      .truths = std::span(rank_batch.truths).subspan(part * count, count),
                      .stop_layer = last_layer_without_gradient(config_, iteration)},
                     std::span(batch.images).subspan(part * values, values));
  }
  return batch;
}

std::map<std::string, training::Address> Trainer::state_buffers() {
  const training::ParameterBuffers& buffers = session_.parameters().buffers();
  std::map<std::string, training::Address> named = {{"values", buffers.values},
                                                    {"velocity", buffers.velocity},
                                                    {"squares", buffers.squares},
                                                    {"average", buffers.average}};
  std::erase_if(named, [](const auto& entry) { return !entry.second; });
  return named;
}

TrainerState Trainer::state() {
  const std::lock_guard lock(mutex_);
  TrainerState state{iteration_, seen_, session_.parameters().loss_scale()};
  for (const auto& [name, buffer] : state_buffers()) {
    if (name != "average" || has_average_)
      state.buffers[name] = in_file_order(*model_, session_.parameters().read(buffer));
  }
  return state;
}

// The cfg may have been edited since: what the state lacks starts afresh, and what is not needed is left out.
void Trainer::restore(const TrainerState& state) {
  const std::lock_guard lock(mutex_);
  const auto values = state.buffers.find("values");
  if (values == state.buffers.end() || values->second.empty() || state.iteration < 0 || state.seen < 0 ||
      !(state.loss_scale > 0)) {
    throw WeightsError("the state of the training is damaged.");
  }
  // Adam keeps its mean where SGD keeps its velocity, and neither can use the other's.
  const bool same_optimizer = state.buffers.contains("squares") == config_.optimizer.keeps_squares();
  const std::vector<float> zeros(values->second.size());
  std::vector<std::pair<ParameterValues, training::Address>> writes;
  for (const auto& [name, buffer] : state_buffers()) {
    const bool known = state.buffers.contains(name) && (same_optimizer || name != "velocity");
    writes.emplace_back(from_file_order(*model_, known ? state.buffers.at(name) : zeros), buffer);
  }
  for (const auto& [contents, buffer] : writes) session_.parameters().write(contents, buffer);
  session_.parameters().set_loss_scale(state.loss_scale);
  iteration_ = state.iteration;
  seen_ = state.seen;
  has_average_ = state.buffers.contains("average") && config_.optimizer.ema_decay != 0;
}

}  // namespace duskdet
