#include "training/session.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/errors.h"
#include "core/overloaded.h"
#include "training/loss/assignment.h"

namespace duskdet::training {
namespace {

using Kind = TrainingInstruction::Kind;

constexpr std::size_t kMaxPrograms = 64;  // Above the number of sizes that `random` draws from.

// The tensors of a plan, in an arena.
struct Tensors {
  const TrainingPlan& plan;
  Address arena;

  Tensor value(ValueId id) const { return at(plan.offsets[id].value, id); }
  Tensor gradient(ValueId id) const { return at(plan.offsets[id].gradient, id); }

  Tensor at(std::size_t offset, ValueId id) const {
    return {arena + offset, plan.schedule.shapes[id], plan.offsets[id].stride,
            plan.schedule.types[id].element};
  }
};

std::vector<BoundNode> bind_nodes(const Tensors& tensors, const TrainingConfig& config,
                                  const Parameters& parameters, Address batch_info) {
  std::vector<BoundNode> bound_nodes;
  std::map<ParameterId, int> rolls;
  for (const Node& node : tensors.plan.schedule.nodes) {
    const auto id = static_cast<ValueId>(bound_nodes.size());
    BoundNode bound{.op = node.op,
                    .number = id,
                    .output = tensors.value(id),
                    .gradient = tensors.gradient(id),
                    .saved = tensors.arena + tensors.plan.offsets[id].saved,
                    .batch_info = batch_info,
                    .parameters = parameters.buffers()};
    for (const ValueId input : node.inputs) {
      bound.inputs.push_back(tensors.value(input));
      bound.input_gradients.push_back(tensors.gradient(input));
    }
    if (const auto* norm = std::get_if<BatchNorm>(&node.op)) {
      bound.fixed_statistics = config.layers[node.layer].fixed_statistics;
      bound.uses = parameters.rule(norm->mean).uses;
      if (!bound.fixed_statistics) bound.later_uses = bound.uses - ++rolls[norm->mean];
    }
    bound_nodes.push_back(std::move(bound));
  }
  return bound_nodes;
}

void add_forward(std::vector<Job>& jobs, const BoundNode& node, const Schedule& schedule) {
  Forward job{node};
  Forward* last = std::get_if<Forward>(&jobs.back());
  job.is_measured = std::holds_alternative<BatchNorm>(node.op) && !node.fixed_statistics && last &&
                    std::holds_alternative<Convolution>(last->op) &&
                    last->number == schedule.nodes[node.number].inputs[0];
  if (job.is_measured) last->measures_for = node;
  jobs.push_back(std::move(job));
}

const Loss* loss_of(const Job& job) {
  const Loss* darknet_loss = std::get_if<Loss>(&job);
  return darknet_loss ? darknet_loss : std::get_if<AlignedLoss>(&job);
}

// Turns the heads' losses, which follow one another, into an assignment over all heads and the losses under
// it.
void align_losses(std::vector<Job>& jobs, const PickTable& table) {
  std::vector<Assign> assignments;
  int slots = 0;
  for (Job& job : jobs) {
    if (!std::holds_alternative<Loss>(job)) continue;
    const Loss loss = std::get<Loss>(job);
    assignments.push_back({loss.head, loss.device_batch, loss.input, table, slots});
    job = AlignedLoss{loss, table, slots};
    slots += slots_per_image(loss.head.layout, loss.input.shape);
  }
  assignments.back().is_last = true;
  jobs.insert(std::ranges::find_if(jobs, loss_of), assignments.begin(), assignments.end());
}

// The backward pass finishes the buffer of gradients from its end. Each stretch of it is summed over the
// ranks as soon as no job is left that adds to it.
std::vector<Job> with_all_reduces(const std::vector<Job>& jobs, const ParameterBuffers& buffers,
                                  bool overlaps) {
  constexpr std::int64_t kBucketFloats = 1 << 20;
  const std::int64_t all = buffers.count + 1;
  std::vector<std::int64_t> finished_from(jobs.size());  // Once each job is done.
  for (std::size_t i = jobs.size() - 1; i > 0; --i) {
    std::int64_t& from = finished_from[i - 1] = finished_from[i];
    if (const auto* weights_job = std::get_if<BackwardWeights>(&jobs[i])) {
      for (const std::size_t id : parameters_of(weights_job->op)) {
        from = std::max(from, id + 1 < buffers.offsets.size() ? buffers.offsets[id + 1] : buffers.count);
      }
    } else if (loss_of(jobs[i])) {
      from = all;
    }
  }
  std::vector<Job> result;
  std::int64_t end = all;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    result.push_back(jobs[i]);
    const std::int64_t from = finished_from[i];
    if (from < end && (i + 1 == jobs.size() || (overlaps && end - from >= kBucketFloats))) {
      result.push_back(AllReduce{buffers.gradients + from * sizeof(float), end - from});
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

Session::Session(const Graph& graph, std::span<const Head> heads, const TrainingConfig& config,
                 const BackendOptions& options, const ProcessGroup& group)
    : graph_(graph),
      heads_(heads),
      config_(config),
      element_type_(element_type_of(options.precision)),
      is_distributed_(group.is_distributed()),
      device_(options.gpu < 0 ? make_cpu_device(options, group) : make_gpu_device(options, group)),
      parameters_(*device_, graph, config, element_type_ == ElementType::kFp16) {
  for (std::size_t i = 0; i < heads.size(); ++i) {
    tables_.push_back({device_->allocate_copy(heads[i].anchors), device_->allocate_copy(heads[i].mask),
                       device_->allocate_copy(config.heads[i].classes)});
  }
}

std::size_t Session::blur_scratch_bytes(Shape input) const {
  return config_.augmentation.blur ? 2 * input.pixels() * kTrainingAlignment * bytes_of(element_type_) : 0;
}

void Session::grow(Memory& memory, std::size_t bytes) {
  if (bytes <= memory.bytes) return;
  programs_.clear();
  memory = {};
  memory = device_->allocate(bytes);
}

TrainingPlan Session::plan(Shape shape, int stop_layer, bool input_gradient) {
  std::vector<ValueId> outputs;
  for (const Head& head : heads_) outputs.push_back(head.input);
  if (outputs.empty()) outputs.push_back(static_cast<ValueId>(graph_.nodes.size()) - 1);
  TrainingPlan planned = differentiate(graph_, {shape,
                                                outputs,
                                                config_.layers,
                                                stop_layer,
                                                input_gradient,
                                                {element_type_},
                                                blur_scratch_bytes(shape),
                                                device_->is_asynchronous()});
  grow(arena_, planned.bytes);
  return planned;
}

void Session::reserve(Shape shape, int stop_layer) { plan(shape, stop_layer); }

// The truths come last, so that their number moves nothing else.
DeviceBatch Session::load(const MiniBatch& batch) {
  std::vector<int> first_truth = {0};
  Truths truths;
  for (const Truths& own : batch.truths) {
    truths.insert(truths.end(), own.begin(), own.end());
    first_truth.push_back(static_cast<int>(truths.size()));
  }
  const auto* samples = std::get_if<std::span<const AugmentedSample>>(&batch.images);
  std::vector<std::byte> bytes;
  const std::size_t starts[] = {append<MiniBatchInfo>(bytes, {&batch.batch_info, 1}),
                                samples ? append<AugmentedSample>(bytes, *samples) : 0,
                                append<int>(bytes, first_truth), append<Truth>(bytes, truths)};
  constexpr std::size_t kSpareBytes = 1 << 20;
  grow(batch_memory_, std::bit_ceil(bytes.size() + kSpareBytes));
  device_->upload(bytes, batch_memory_.address);
  if (config_.aligned) grow(picks_, std::bit_ceil(truths.size() * sizeof(Picks) + kSpareBytes));
  if (const auto* planar = std::get_if<std::span<const float>>(&batch.images)) {
    grow(planar_, planar->size_bytes());
    device_->upload(std::as_bytes(*planar), planar_.address);
  }
  return {batch_memory_.address + starts[0], batch_memory_.address + starts[1],
          batch_memory_.address + starts[2], batch_memory_.address + starts[3]};
}

Job Session::input_job(const MiniBatch& batch, const DeviceBatch& device_batch, Tensor input,
                       Address scratch) const {
  if (std::holds_alternative<std::span<const float>>(batch.images)) return Import{planar_.address, input};
  return Augment{device_batch, input, config_.augmentation.blur != 0, scratch};
}

std::vector<Job> Session::jobs_of(const TrainingPlan& plan, const MiniBatch& batch,
                                  const DeviceBatch& device_batch) const {
  const Tensors tensors{plan, arena_.address};
  const std::vector<BoundNode> bound_nodes =
      bind_nodes(tensors, config_, parameters_, device_batch.batch_info);
  const auto trained_head = [&](std::size_t index, Size grid) {
    if (heads_.empty()) return TrainedHead{};
    const HeadTables& tables = tables_[index];
    return TrainedHead{heads_[index].layout,
                       config_.heads[index].loss,
                       tables.anchors.address.for_kernel(),
                       tables.mask.address.for_kernel(),
                       tables.classes.address.for_kernel(),
                       static_cast<int>(heads_[index].anchors.size()),
                       grid,
                       batch.shape.size()};
  };
  std::vector<Job> jobs = {
      input_job(batch, device_batch, tensors.value(0), arena_.address + plan.input_scratch)};
  for (const TrainingInstruction& instruction : plan.instructions) {
    const BoundNode& bound = bound_nodes[instruction.node];
    switch (instruction.kind) {
      case Kind::kForward: add_forward(jobs, bound, plan.schedule); break;
      case Kind::kBackwardWeights: jobs.push_back(BackwardWeights{bound, instruction.is_deferred}); break;
      case Kind::kAwaitDeferred: jobs.push_back(AwaitDeferred{}); break;
      case Kind::kBackward: jobs.push_back(Backward{bound, instruction.index, instruction.accumulate}); break;
      case Kind::kClear: {
        const auto [data, shape, stride, type] = bound.gradient;
        jobs.push_back(Clear{{data + instruction.index * bytes_of(type),
                              {shape.n, instruction.channels, shape.h, shape.w},
                              stride,
                              type}});
        break;
      }
      case Kind::kLoss:
        jobs.push_back(Loss{trained_head(instruction.index, bound.output.shape.size()), device_batch,
                            bound.output, bound.gradient, instruction.accumulate,
                            arena_.address + plan.loss_scratch[instruction.index], parameters_.loss_state(),
                            parameters_.buffers().loss()});
    }
  }
  if (config_.aligned && !heads_.empty()) {
    align_losses(jobs, {*config_.aligned, picks_.address, picks_.address + sizeof(float)});
  }
  return jobs;
}

void Session::run(const MiniBatch& batch) {
  const DeviceBatch device_batch = load(batch);
  const Shape shape = batch.shape;
  const Key key{shape.n,       shape.h,           shape.w, batch.stop_layer, batch.images.index() == 0,
                batch.updates, batch.only_forward};
  if (!programs_.contains(key)) {
    if (programs_.size() >= kMaxPrograms) programs_.clear();
    std::vector<Job> jobs = jobs_of(plan(shape, batch.stop_layer), batch, device_batch);
    if (batch.only_forward) {
      const auto is_later = [](const Job& job) { return !std::holds_alternative<Forward>(job); };
      jobs.erase(std::find_if(jobs.begin() + 1, jobs.end(), is_later), jobs.end());
    } else if (batch.updates) {
      if (is_distributed_) jobs = with_all_reduces(jobs, parameters_.buffers(), device_->is_asynchronous());
      jobs.push_back(parameters_.update(device_batch.batch_info));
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

std::vector<JobProfile> Session::profile(const MiniBatch& batch) {
  const DeviceBatch device_batch = load(batch);
  const TrainingPlan planned = plan(batch.shape, batch.stop_layer);
  const std::vector<Job> jobs = jobs_of(planned, batch, device_batch);
  const auto of_node = [&](const BoundNode& node, std::string_view pass) {
    std::string op(name_of(node.op));
    if (const auto* convolution = std::get_if<Convolution>(&node.op)) {
      op = text(convolution->groups > 1 ? "grouped " : "", op, " ", convolution->window.y.size, "x",
                convolution->window.x.size);
    }
    return JobProfile{text(op, ", ", pass), text(node.inputs[0].shape, " to ", node.output.shape),
                      planned.schedule.nodes[node.number].layer};
  };
  const auto describe =
      Overloaded{[&](const Forward& job) { return of_node(job, "forward"); },
                 [&](const BackwardWeights& job) { return of_node(job, "weight gradient"); },
                 [&](const Backward& job) { return of_node(job, "input gradient"); },
                 [](const Augment&) { return JobProfile{"augmentation"}; },
                 [](const Clear&) { return JobProfile{"clearing"}; },
                 [](const auto&) { return JobProfile{"loss"}; }};
  const std::vector<std::vector<double>> seconds = device_->time_kernels(jobs);
  std::vector<JobProfile> profiles;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (!seconds[i].empty()) profiles.emplace_back(std::visit(describe, jobs[i])).seconds = seconds[i];
  }
  return profiles;
}

void Session::read(const Tensor& tensor, std::span<float> values) {
  const Memory planar = device_->allocate(values.size_bytes());
  run_once(Export{tensor, planar.address});
  device_->download(planar.address, std::as_writable_bytes(values));
}

void Session::augment(const MiniBatch& batch, std::span<float> images) {
  const DeviceBatch device_batch = load(batch);
  const TrainingPlan planned = plan(batch.shape, batch.stop_layer);
  const Tensor input = Tensors{planned, arena_.address}.value(0);
  run_once(input_job(batch, device_batch, input, arena_.address + planned.input_scratch));
  read(input, images);
}

Trace Session::trace(const MiniBatch& batch, std::span<const float> last_gradient) {
  const DeviceBatch device_batch = load(batch);
  const TrainingPlan planned = plan(batch.shape, batch.stop_layer, true);
  const auto values_of = [&](const Tensor& tensor) {
    std::vector<float> values(tensor.shape.values());
    read(tensor, values);
    return values;
  };
  parameters_.set_loss_scale(1);
  Trace trace;
  for (const Job& job : jobs_of(planned, batch, device_batch)) {
    const auto* loss = loss_of(job);
    if (loss && heads_.empty()) {
      if (std::ssize(last_gradient) != loss->gradient.shape.values()) {
        throw ArgumentError(
            text("the gradient must have the shape of the output, ", loss->gradient.shape, "."));
      }
      const Memory given = device_->allocate_copy(std::vector(last_gradient.begin(), last_gradient.end()));
      run_once(Import{given.address, loss->gradient, loss->accumulate});
    } else {
      run_once(job);
    }
    if (!loss) continue;
    trace.output_shapes.push_back(loss->input.shape);
    trace.outputs.push_back(values_of(loss->input));
    trace.output_gradients.push_back(values_of(loss->gradient));
  }
  trace.input_gradient = values_of(Tensors{planned, arena_.address}.gradient(0));
  trace.parameter_gradients = parameters_.read(parameters_.buffers().gradients);
  device_->download(parameters_.buffers().loss(), std::as_writable_bytes(std::span(&trace.loss, 1)));
  return trace;
}

}  // namespace duskdet::training
