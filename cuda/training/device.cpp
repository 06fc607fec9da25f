// A GPU as a device that trains. A program is one CUDA graph, cut only where NCCL takes a bucket of
// gradients.
#include "training/device.h"

#include <array>
#include <chrono>
#include <optional>
#include <thread>

#include "core/errors.h"
#include "cudnn/cudnn.h"
#include "device/memory.h"
#include "training/nccl.h"
#include "training/recorder.h"

namespace duskdet::cuda {
namespace {

using training::Address;
using training::LossState;
using Scope = Context::Scope;

TrainingKernels choose_kernels(std::string_view name) {
  using enum TrainingKernels;
  if (name.empty() || name == "own") return kOwn;
  if (name == "mma") return kWithoutWarpgroups;
  if (name == "cudnn") return kCudnn;

  throw ArgumentError(text("there are no GPU kernels called '", name, "'. Choose from own, mma, cudnn."));
}

Features usable_features(const Context& context, const BackendOptions& options) {
  const Scope scope(context);
  Features features = probe_features(context);
  if (options.precision == Precision::kBf16 && !features.bfloat) {
    throw DeviceError(
        text("the ", context.properties().name, " cannot train in bf16 with this build. Use fp16."));
  }
  features.warpgroups &= choose_kernels(options.kernels) != TrainingKernels::kWithoutWarpgroups;
  return features;
}

// Page-locked memory, and a mark in the stream after the last copy that uses it.
struct StagingBuffer {
  PinnedBuffer memory;
  Event passed = make_event(cudaEventDisableTiming | cudaEventBlockingSync);
};

struct Program {
  struct Stage {
    ExecutableGraph graph;
    std::optional<training::AllReduce> then;
  };

  ProgramResources resources;
  std::vector<Stage> stages;
};

class GpuDevice final : public training::Device {
 public:
  GpuDevice(const BackendOptions& options, const training::ProcessGroup& group)
      : Device(training::MemorySpace::Kind::kGpu),
        context_(options.gpu),
        state_{context_, options.precision, usable_features(context_, options),
               choose_kernels(options.kernels), training::Scratch(*this)} {
    const Scope scope(context_);
    if (state_.kernels == TrainingKernels::kCudnn)
      state_.cudnn = open_cudnn(context_, options.library_folders);
    if (group.ranks > 1 || group.is_distributed())
      communicator_.emplace(context_, group, options.library_folders);
  }

  std::string description() const override {
    constexpr std::array kNames = {"own", "mma", "cuDNN"};
    return text(context_.properties().name, ", ", name_of(state_.precision), ", ",
                kNames[static_cast<int>(state_.kernels)], " kernels");
  }

  std::size_t room_for_images() const override {
    const Scope scope(context_);
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "read the GPU's free memory");
    return free / 2;
  }

  std::optional<Address> borrow(std::span<const std::byte>) const override { return {}; }

  bool is_asynchronous() const override { return true; }

  // Through a ring of page-locked blocks, so that the host waits only when it is a whole ring ahead.
  void upload(std::span<const std::byte> source, Address target) override {
    constexpr std::size_t kBlockBytes = 8 << 20;
    const Scope scope(context_);
    while (!source.empty()) {
      std::optional<StagingBuffer>& block = ring_[block_];
      if (!block) block = StagingBuffer{PinnedBuffer(context_, kBlockBytes)};
      if (block_used_ == 0) wait_for(block->passed);
      const std::span<std::byte> staged =
          block->memory.host().subspan(block_used_, std::min(source.size(), kBlockBytes - block_used_));
      std::ranges::copy(source.first(staged.size()), staged.begin());
      cuda::upload<std::byte>(context_, staged, pointer_to(target.in(space())));
      source = source.subspan(staged.size());
      target = target + staged.size();
      block_used_ += staged.size();
      if (block_used_ < kBlockBytes) continue;
      mark(block->passed);
      block_ = (block_ + 1) % ring_.size();
      block_used_ = 0;
    }
  }

  void download(Address source, std::span<std::byte> target) override {
    const Scope scope(context_);
    const Event ready = make_event();
    mark(ready);
    wait_for(ready);
    cuda::download(context_, pointer_to<const std::byte>(source.in(space())), target);
    context_.synchronize();
  }

  std::function<LossState()> download_later(Address loss_state) override {
    const Scope scope(context_);
    auto unused = std::ranges::find_if(reports_, [](const auto& report) { return report.use_count() == 1; });
    if (unused == reports_.end())
      unused =
          reports_.insert(unused, std::make_shared<StagingBuffer>(PinnedBuffer(context_, sizeof(LossState))));
    const std::shared_ptr<StagingBuffer> report = *unused;
    cuda::download(context_, pointer_to<const LossState>(loss_state.in(space())),
                   report->memory.host<LossState>());
    mark(report->passed);
    return [this, report] {
      const Scope waiting(context_);
      wait_for(report->passed);
      return report->memory.host<LossState>()[0];
    };
  }

  training::Task compile(std::span<const training::Job> jobs) override {
    const Scope scope(context_);
    const auto program = std::make_shared<Program>();
    for (auto job = jobs.begin(); job != jobs.end();) {
      Branches branches;
      Recorder recorder(state_, branches, program->resources);
      for (; job != jobs.end() && !std::holds_alternative<training::AllReduce>(*job); ++job)
        recorder.record(*job);
      program->stages.push_back({branches.build(context_)});
      if (job != jobs.end()) program->stages.back().then = std::get<training::AllReduce>(*job++);
    }
    return [this, program] { run(*program); };
  }

  // A row of copies of one kernel hides the cost of starting a graph, as a whole program does.
  std::vector<std::vector<double>> time_kernels(std::span<const training::Job> jobs) override {
    constexpr int kCopies = 16, kRuns = 3;
    const Scope scope(context_);
    const training::Task whole = compile(jobs);
    whole();  // It leaves the packed filters in their places.
    ProgramResources resources;
    std::vector<std::vector<double>> seconds;
    for (training::Job job : jobs) {
      if (auto* weights = std::get_if<training::BackwardWeights>(&job)) weights->is_deferred = false;
      Branches branches;
      Recorder(state_, branches, resources).record(job);
      seconds.emplace_back();
      for (const Work& work : branches.main) {
        GraphBuilder row(context_);
        for (int i = 0; i < kCopies; ++i) row.append(work);
        seconds.back().push_back(time_graph(context_, row.finish(), kRuns) / kCopies);
      }
    }
    return seconds;
  }

 private:
  training::Memory acquire(std::size_t bytes) override {
    const Scope scope(context_);
    const auto buffer = std::make_shared<DeviceBuffer>(context_, bytes);
    if (bytes > 0) fill_zeros(context_, buffer->in(context_), bytes);
    return {buffer, {space(), buffer->in(context_)}, bytes};
  }

  void run(const Program& program) {
    const Scope scope(context_);
    for (const auto& [graph, then] : program.stages) {
      if (!then && program.stages.size() > 1) communicator_->join();
      graph.launch(context_);
      if (then) communicator_->begin_sum(pointer_to<float>(then->data), then->count);
    }
  }

  void mark(const Event& event) const {
    check(cudaEventRecord(event.get(), context_.stream()), "order the GPU's work");
  }

  // A sum that waits for a lost rank never ends, so in a group the wait keeps an eye on the links.
  void wait_for(const Event& event) {
    while (communicator_ && cudaEventQuery(event.get()) == cudaErrorNotReady) {
      communicator_->check_health();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    check(cudaEventSynchronize(event.get()), "finish the GPU's work");
  }

  Context context_;
  DeviceState state_;
  std::array<std::optional<StagingBuffer>, 16> ring_;
  std::size_t block_ = 0, block_used_ = 0;
  std::vector<std::shared_ptr<StagingBuffer>> reports_;
  std::optional<Communicator> communicator_;
};

}  // namespace
}  // namespace duskdet::cuda

namespace duskdet::training {

std::unique_ptr<Device> make_gpu_device(const BackendOptions& options, const ProcessGroup& group) {
  return std::make_unique<cuda::GpuDevice>(options, group);
}

}  // namespace duskdet::training
