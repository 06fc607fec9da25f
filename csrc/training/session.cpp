#include "training/session.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/errors.h"

namespace duskdet::training {
namespace {

using Kind = TrainingStep::Kind;

constexpr std::size_t kMaxPrograms = 64;  // Above the number of sizes that `random` draws from.

// The tensors of a plan, in an arena.
struct Tensors {
  const TrainingPlan& plan;
  Address arena;

  Tensor value(ValueId id) const {
    return {arena + plan.places[id].value, plan.schedule.shapes[id], plan.places[id].stride};
  }
  Tensor delta(ValueId id) const {
    return {arena + plan.places[id].delta, plan.schedule.shapes[id], plan.places[id].stride};
  }
};

std::vector<Site> sites_of(const Tensors& tensors, const Recipe& recipe, const Parameters& parameters,
                           Address pass) {
  std::vector<Site> sites;
  std::map<ParameterId, int> rolls;
  for (const Node& node : tensors.plan.schedule.nodes) {
    const auto id = static_cast<ValueId>(sites.size());
    Site site{.op = node.op,
              .number = id,
              .output = tensors.value(id),
              .delta = tensors.delta(id),
              .memo = tensors.arena + tensors.plan.places[id].memo,
              .pass = pass,
              .parameters = parameters.buffers()};
    for (const ValueId input : node.inputs) {
      site.inputs.push_back(tensors.value(input));
      site.input_deltas.push_back(tensors.delta(input));
    }
    if (const auto* norm = std::get_if<BatchNorm>(&node.op)) {
      site.fixed_statistics = recipe.layers[node.layer].fixed_statistics;
      site.uses = parameters.rule(norm->mean).uses;
      if (!site.fixed_statistics) site.later_uses = site.uses - ++rolls[norm->mean];
    }
    sites.push_back(std::move(site));
  }
  return sites;
}

// The backward pass finishes the buffer of deltas from its end. Each stretch of it is summed over the ranks
// as soon as no job is left that adds to it.
std::vector<Job> with_all_reduces(const std::vector<Job>& jobs, const ParameterBuffers& buffers,
                                  bool overlaps) {
  constexpr std::int64_t kBucketFloats = 1 << 20;
  const std::int64_t all = buffers.count + 1;
  std::vector<std::int64_t> finished_from(jobs.size());  // Once each job is done.
  for (std::size_t i = jobs.size() - 1; i > 0; --i) {
    std::int64_t& from = finished_from[i - 1] = finished_from[i];
    if (const auto* learn = std::get_if<Learn>(&jobs[i])) {
      for (const std::size_t id : parameters_of(learn->op)) {
        from = std::max(from, id + 1 < buffers.offsets.size() ? buffers.offsets[id + 1] : buffers.count);
      }
    } else if (std::holds_alternative<Loss>(jobs[i])) {
      from = all;
    }
  }
  std::vector<Job> result;
  std::int64_t end = all;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    result.push_back(jobs[i]);
    const std::int64_t from = finished_from[i];
    if (from < end && (i + 1 == jobs.size() || (overlaps && end - from >= kBucketFloats))) {
      result.push_back(AllReduce{buffers.deltas + from * sizeof(float), end - from});
      end = from;
    }
  }
  return result;
}

// Returns where the values start.
template <class T>
std::size_t append(std::vector<std::byte>& bytes, std::span<const T> values) {
  const std::size_t start = round_up(bytes.size(), alignof(T));
  bytes.resize(start + values.size_bytes());
  std::ranges::copy(std::as_bytes(values), bytes.begin() + start);
  return start;
}

}  // namespace

Session::Session(const Graph& graph, std::span<const Head> heads, const Recipe& recipe,
                 const BackendOptions& options, const Team& team)
    : graph_(graph),
      heads_(heads),
      recipe_(recipe),
      precision_(options.precision),
      exchanges_(team.exchanges()),
      device_(options.gpu < 0 ? make_cpu_device(options, team) : make_gpu_device(options, team)),
      parameters_(*device_, graph, recipe, precision_ == Precision::kFp16) {
  for (std::size_t i = 0; i < heads.size(); ++i) {
    tables_.push_back({device_->allocate_copy(heads[i].anchors), device_->allocate_copy(heads[i].mask),
                       device_->allocate_copy(recipe.heads[i].classes)});
  }
}

std::size_t Session::blur_scratch_bytes(Shape input) const {
  return recipe_.augmentation.blur ? 2 * input.pixels() * kTrainingAlignment * value_bytes() : 0;
}

void Session::grow(Memory& memory, std::size_t bytes) {
  if (bytes <= memory.bytes) return;
  programs_.clear();
  memory = {};
  memory = device_->allocate(bytes);
}

TrainingPlan Session::plan(Shape shape, int cut, bool input_delta) {
  std::vector<ValueId> outputs;
  for (const Head& head : heads_) outputs.push_back(head.input);
  if (outputs.empty()) outputs.push_back(static_cast<ValueId>(graph_.nodes.size()) - 1);
  TrainingPlan planned = differentiate(
      graph_, {shape, outputs, recipe_.layers, cut, input_delta, value_bytes(), blur_scratch_bytes(shape)});
  grow(arena_, planned.bytes);
  return planned;
}

void Session::reserve(Shape shape, int cut) { plan(shape, cut); }

// The truths come last, so that their number moves nothing else.
Feed Session::load(const MiniBatch& batch) {
  std::vector<int> first_truth = {0};
  Truths truths;
  for (const Truths& own : batch.truths) {
    truths.insert(truths.end(), own.begin(), own.end());
    first_truth.push_back(static_cast<int>(truths.size()));
  }
  const auto* samples = std::get_if<std::span<const Sample>>(&batch.images);
  std::vector<std::byte> bytes;
  const std::size_t starts[] = {append<Pass>(bytes, {&batch.pass, 1}),
                                samples ? append<Sample>(bytes, *samples) : 0,
                                append<int>(bytes, first_truth), append<Truth>(bytes, truths)};
  constexpr std::size_t kAmpleBytes = 1 << 20;
  grow(feed_, std::bit_ceil(bytes.size() + kAmpleBytes));
  device_->upload(bytes, feed_.address);
  if (const auto* planar = std::get_if<std::span<const float>>(&batch.images)) {
    grow(planar_, planar->size_bytes());
    device_->upload(std::as_bytes(*planar), planar_.address);
  }
  return {feed_.address + starts[0], feed_.address + starts[1], feed_.address + starts[2],
          feed_.address + starts[3]};
}

Job Session::input_job(const MiniBatch& batch, const Feed& feed, Tensor input, Address scratch) const {
  if (std::holds_alternative<std::span<const float>>(batch.images)) return Import{planar_.address, input};
  return Render{feed, input, recipe_.augmentation.blur != 0, scratch};
}

std::vector<Job> Session::jobs_of(const TrainingPlan& plan, const MiniBatch& batch, const Feed& feed) const {
  const Tensors tensors{plan, arena_.address};
  const std::vector<Site> sites = sites_of(tensors, recipe_, parameters_, feed.pass);
  const auto trained_head = [&](std::size_t index, Size grid) {
    if (heads_.empty()) return TrainedHead{};
    const HeadTables& tables = tables_[index];
    return TrainedHead{heads_[index].layout,
                       recipe_.heads[index].loss,
                       tables.anchors.address.bits,
                       tables.mask.address.bits,
                       tables.classes.address.bits,
                       static_cast<int>(heads_[index].anchors.size()),
                       grid,
                       batch.shape.size()};
  };
  std::vector<Job> jobs = {input_job(batch, feed, tensors.value(0), arena_.address + plan.input_scratch)};
  for (const TrainingStep& step : plan.steps) {
    const Site& site = sites[step.node];
    switch (step.kind) {
      case Kind::kForward: jobs.push_back(Forward{site}); break;
      case Kind::kLearn: jobs.push_back(Learn{site}); break;
      case Kind::kBackward: jobs.push_back(Backward{site, step.index, step.accumulate}); break;
      case Kind::kClear: {
        const auto [data, shape, stride] = site.delta;
        jobs.push_back(
            Clear{{data + step.index * value_bytes(), {shape.n, step.channels, shape.h, shape.w}, stride}});
        break;
      }
      case Kind::kLoss:
        jobs.push_back(Loss{trained_head(step.index, site.output.shape.size()), feed, site.output, site.delta,
                            step.accumulate, arena_.address + plan.loss_scratch[step.index],
                            parameters_.status(), parameters_.buffers().loss()});
    }
  }
  return jobs;
}

void Session::run(const MiniBatch& batch) {
  const Feed feed = load(batch);
  const Shape shape = batch.shape;
  const Key key{shape.n, shape.h, shape.w, batch.cut, batch.images.index() == 0, batch.updates};
  if (!programs_.contains(key)) {
    if (programs_.size() >= kMaxPrograms) programs_.clear();
    std::vector<Job> jobs = jobs_of(plan(shape, batch.cut), batch, feed);
    if (batch.updates) {
      if (exchanges_) jobs = with_all_reduces(jobs, parameters_.buffers(), device_->is_asynchronous());
      jobs.push_back(parameters_.update(feed.pass));
    }
    try {
      programs_.emplace(key, device_->compile(jobs));
    } catch (const ShapeError& error) {  // The backward pass of a strided convolution makes a wider tensor.
      throw LimitError(text("a convolution's backward pass is too large: ", error.what(),
                            ". Raise `subdivisions`, or use a smaller input size or stride."));
    }
  }
  programs_.at(key)();
}

void Session::read(const Tensor& tensor, std::span<float> values) {
  const Memory planar = device_->allocate(values.size_bytes());
  run_once(Export{tensor, planar.address});
  device_->download(planar.address, std::as_writable_bytes(values));
}

void Session::render(const MiniBatch& batch, std::span<float> images) {
  const Feed feed = load(batch);
  const TrainingPlan planned = plan(batch.shape, batch.cut);
  const Tensor input = Tensors{planned, arena_.address}.value(0);
  run_once(input_job(batch, feed, input, arena_.address + planned.input_scratch));
  read(input, images);
}

Trace Session::trace(const MiniBatch& batch, std::span<const float> last_delta) {
  const Feed feed = load(batch);
  const TrainingPlan planned = plan(batch.shape, batch.cut, true);
  const auto values_of = [&](const Tensor& tensor) {
    std::vector<float> values(tensor.shape.values());
    read(tensor, values);
    return values;
  };
  parameters_.set_loss_scale(1);
  Trace trace;
  for (const Job& job : jobs_of(planned, batch, feed)) {
    const auto* loss = std::get_if<Loss>(&job);
    if (loss && heads_.empty()) {
      if (std::ssize(last_delta) != loss->delta.shape.values()) {
        throw ArgumentError(text("the delta must have the shape of the output, ", loss->delta.shape, "."));
      }
      const Memory given = device_->allocate_copy(std::vector(last_delta.begin(), last_delta.end()));
      run_once(Import{given.address, loss->delta, loss->accumulate});
    } else {
      run_once(job);
    }
    if (!loss) continue;
    trace.output_shapes.push_back(loss->input.shape);
    trace.outputs.push_back(values_of(loss->input));
    trace.output_deltas.push_back(values_of(loss->delta));
  }
  trace.input_delta = values_of(Tensors{planned, arena_.address}.delta(0));
  trace.parameter_deltas = parameters_.read(parameters_.buffers().deltas);
  device_->download(parameters_.buffers().loss(), std::as_writable_bytes(std::span(&trace.loss, 1)));
  return trace;
}

}  // namespace duskdet::training
