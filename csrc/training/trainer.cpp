#include "training/trainer.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "training/read_config.h"
#include "training/schedule.h"

namespace duskdet {
namespace {

using darknet::Model;
using darknet::StoredArray;
using training::Truths;

Recipe checked_recipe(const Model& model, const training::Team& team) {
  if (model.heads.empty()) {
    model.net().fail(
        {}, "there is nothing to train for: the network has no [yolo], [Gaussian_yolo] or [region].");
  }
  if (team.rank < 0 || team.rank >= team.ranks) {
    throw ArgumentError(text("there is no rank ", team.rank, " among ", team.ranks, "."));
  }
  Recipe recipe = darknet::read_recipe(model);
  if (const std::int64_t parts = std::int64_t{recipe.subdivisions} * team.ranks; recipe.batch % parts != 0) {
    model.net().fail("batch",
                     text(team.ranks, " ranks with subdivisions=", recipe.subdivisions,
                          " cannot share batch=", recipe.batch, ". Make `batch` a multiple of ", parts, "."));
  }
  return recipe;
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
      Random random(seed, Purpose::kWeights, layer);
      for (float& value : std::span(values).subspan(layer < weights.layers ? array.floats_read : 0)) {
        value = random.between(-bound, bound);
      }
    }
  }
  return weights;
}

// Adds the remedy that suits training to a lack of memory.
template <class Work>
auto advising_on_memory(const Model& model, int mini_batch, int subdivisions, const Work& work) {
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
      recipe_(checked_recipe(*model_, options.team)),
      team_(options.team),
      seed_(options.seed),
      image_cache_bytes_(options.image_cache_bytes),
      session_(model_->graph, model_->heads, recipe_, options.backend, team_) {
  const darknet::Weights start = starting_weights(*model_, weights, seed_);
  loaded_layers_ = start.layers;
  if (!options.clear && loaded_layers_ == std::ssize(model_->layers))
    seen_ = std::max<std::int64_t>(start.seen, 0);
  iteration_ = seen_ / recipe_.batch;
  session_.parameters().write(start.values, session_.parameters().buffers().values);
}

float Trainer::rate(std::int64_t iteration) const {
  return learning_rate(recipe_.schedule, iteration, seed_);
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
  return session_.device().peak_bytes();
}

// A drawn size at which the layers do not join gives way to the cfg's own.
Shape Trainer::mini_batch_shape(std::int64_t done) const {
  Shape shape = model_->input;
  if (const Size size = input_size(recipe_, shape.size(), done, seed_); size != shape.size()) {
    try {
      shape = infer_shapes(model_->graph.nodes, {1, shape.c, size.height, size.width})[0];
    } catch (const ShapeError&) {
    }
  }
  shape.n = share_size() / recipe_.subdivisions;
  return shape;
}

Trainer::Pending Trainer::queue_update(Shape mini_batch, const ImagesFrom& images,
                                       std::span<const Truths> truths) {
  const int count = mini_batch.n, all = recipe_.subdivisions * team_.ranks;
  UpdateSettings update = update_settings(recipe_, iteration_ + 1, seed_);
  update.images = static_cast<float>(count * all);
  update.mini_batches = all;
  if (!has_average_ && update.average != UpdateSettings::Average::kRest) {
    update.average = UpdateSettings::Average::kFollow;
    update.average_keep = 0;
  }
  if (torn_) session_.parameters().clear_deltas();
  torn_ = true;
  for (int own = 0; own < recipe_.subdivisions; ++own) {
    const int number = team_.rank * recipe_.subdivisions + own;
    const training::Pass pass{.dropout_key = Random(seed_, Purpose::kDropout, iteration_, number).bits(),
                              .images_seen = seen_ + (number + 1) * count,
                              .later_mini_batches = all - 1 - number,
                              .loss_weight = 1 / (update.images * static_cast<float>(model_->heads.size())),
                              .update = update};
    advising_on_memory(*model_, count, recipe_.subdivisions, [&] {
      session_.run({mini_batch, images(own * count, count), truths.subspan(own * count, count), pass,
                    last_layer_without_delta(recipe_, iteration_), own + 1 == recipe_.subdivisions});
    });
  }
  torn_ = false;
  has_average_ |= update.average != UpdateSettings::Average::kRest;
  seen_ += count * all;
  return {{++iteration_, 0, update.rate, mini_batch.size()}, session_.loss_later()};
}

StepReport Trainer::step_on(Shape shape, std::span<const float> images, std::span<const Truths> truths) {
  const std::lock_guard lock(mutex_);
  if (shape.c != model_->input.c || std::min({shape.n, shape.h, shape.w}) < 1 || shape.n > limits::kBatch) {
    throw ArgumentError(text("the batch must have the shape (1 to ", limits::kBatch, " images, ",
                             model_->input.c, ", height, width), but has (", shape.n, ", ", shape.c, ", ",
                             shape.h, ", ", shape.w, ")."));
  }
  if (shape.n % recipe_.subdivisions != 0) {
    throw ArgumentError(text("the cfg has subdivisions=", recipe_.subdivisions,
                             ", so the batch must hold a multiple of that, but it has ", shape.n,
                             " images."));
  }
  const std::size_t image_values = images.size() / shape.n;
  shape.n /= recipe_.subdivisions;
  model_->shapes(shape);
  Pending pending = queue_update(
      shape, [&](int first, int count) { return images.subspan(first * image_values, count * image_values); },
      truths);
  pending.report.loss = pending.loss();
  return pending.report;
}

void Trainer::set_labels(std::vector<Truths> labels) {
  const std::lock_guard lock(mutex_);
  if (labels.empty()) throw ArgumentError("the training set has no images.");
  if (model_->input.c > kMaxImageChannels) {
    model_->net().fail("channels", text("images have at most ", kMaxImageChannels, " channels."));
  }
  store_.reset();
  sampler_.reset();
  const Shape largest = mini_batch_shape(0);
  model_->shapes(largest);
  advising_on_memory(*model_, largest.n, recipe_.subdivisions, [&] {
    session_.reserve(largest, last_layer_without_delta(recipe_, recipe_.schedule.max_batches));
  });
  training::Device& device = session_.device();
  store_.emplace(device, image_cache_bytes_ < 0 ? device.free_bytes() / 2 : image_cache_bytes_);
  sampler_.emplace(recipe_.augmentation, seed_, std::move(labels));
}

const Sampler& Trainer::sampler() const {
  if (!sampler_) throw ArgumentError("there is no training set yet: call `set_labels` first.");
  return *sampler_;
}

bool Trainer::cache_image(int index, const training::HostImage& image) {
  const std::lock_guard lock(mutex_);
  if (index < 0 || index >= sampler().images())
    throw ArgumentError(text("the training set has no image ", index, "."));
  return store_->cache(index, image);
}

std::vector<int> Trainer::missing_images(std::int64_t iteration) {
  const std::lock_guard lock(mutex_);
  std::set<int> missing;
  for (int i = 0; i < share_size(); ++i) {
    for (const int index : sampler().images_of(iteration, team_.rank * share_size() + i)) {
      if (!store_->is_cached(index)) missing.insert(index);
    }
  }
  return {missing.begin(), missing.end()};
}

Trainer::Share Trainer::draw_share(std::int64_t iteration, const training::HostImages& images) {
  const Sampler& source = sampler();
  store_->stage(images);
  Share share{mini_batch_shape(iteration)};
  for (int i = 0; i < share_size(); ++i) {
    Sampler::Drawn drawn = source.draw(iteration, team_.rank * share_size() + i, share.shape.size(), *store_);
    share.samples.push_back(drawn.sample);
    share.truths.push_back(std::move(drawn.truths));
  }
  return share;
}

std::vector<StepReport> Trainer::collect(std::size_t left_pending) {
  std::vector<StepReport> reports;
  for (; pending_.size() > left_pending; pending_.erase(pending_.begin())) {
    reports.push_back(pending_.front().report);
    reports.back().loss = pending_.front().loss();
  }
  return reports;
}

std::vector<StepReport> Trainer::step(const training::HostImages& images) {
  const std::lock_guard lock(mutex_);
  const Share share = draw_share(iteration_, images);
  pending_.push_back(queue_update(
      share.shape, [&](int first, int count) { return std::span(share.samples).subspan(first, count); },
      share.truths));
  // With one update always in its queue, the device never waits for the host.
  return collect(session_.device().is_asynchronous() ? 1 : 0);
}

std::vector<StepReport> Trainer::finish() {
  const std::lock_guard lock(mutex_);
  return collect(0);
}

RenderedBatch Trainer::render(std::int64_t iteration, const training::HostImages& images) {
  const std::lock_guard lock(mutex_);
  const Share share = draw_share(iteration, images);
  const std::size_t count = share.shape.n, values = share.shape.values();
  RenderedBatch batch{share.shape, std::vector<float>(values * recipe_.subdivisions), share.truths};
  batch.shape.n = share_size();
  for (int part = 0; part < recipe_.subdivisions; ++part) {
    session_.render({.shape = share.shape,
                     .images = std::span(share.samples).subspan(part * count, count),
                     .truths = std::span(share.truths).subspan(part * count, count),
                     .cut = last_layer_without_delta(recipe_, iteration)},
                    std::span(batch.images).subspan(part * values, values));
  }
  return batch;
}

void Trainer::save_weights(const std::filesystem::path& path, bool average) {
  const std::lock_guard lock(mutex_);
  if (average && !has_average_) throw ArgumentError("the moving average of the weights has not begun.");
  const training::Parameters& parameters = session_.parameters();
  darknet::Weights weights{parameters.read(parameters.buffers().values), seen_,
                           static_cast<int>(model_->layers.size())};
  const ParameterValues averages =
      average ? parameters.read(parameters.buffers().average) : ParameterValues{};
  for (ParameterId id = 0; id < std::ssize(weights.values); ++id) {
    if (average && parameters.rule(id).averaged) weights.values[id] = averages[id];
    if (!std::ranges::all_of(weights.values[id], [](float value) { return std::isfinite(value); })) {
      throw NumericError(text("training has diverged: layer ", model_->graph.parameters[id].layer,
                              " holds NaN or infinity, so ", path.string(),
                              " is not written. Lower `learning_rate`, or lengthen `burn_in`."));
    }
  }
  darknet::write_weights(*model_, weights, path);
}

std::map<std::string, training::Address> Trainer::state_buffers() {
  const training::ParameterBuffers& buffers = session_.parameters().buffers();
  std::map<std::string, training::Address> named = {{"values", buffers.values},
                                                    {"velocity", buffers.velocity},
                                                    {"squares", buffers.squares},
                                                    {"average", buffers.average}};
  std::erase_if(named, [](const auto& entry) { return entry.second.bits == 0; });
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
  const bool same_optimizer = state.buffers.contains("squares") == recipe_.optimizer.adam;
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
  has_average_ = state.buffers.contains("average") && recipe_.optimizer.average_keep != 0;
}

}  // namespace duskdet
