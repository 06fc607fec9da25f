// The CPU as a device that trains.
#include "training/device.h"

#include <chrono>
#include <cstring>
#include <limits>

#include "core/errors.h"
#include "cpu/training/launcher.h"
#include "training/kernels/record.h"
#include "training/kernels/reference_convolution.h"

namespace duskdet::cpu {
namespace {

using training::Address;

class CpuDevice final : public training::Device {
 public:
  CpuDevice(const BackendOptions& options, const training::ProcessGroup& group)
      : Device(training::MemorySpace::Kind::kHost),
        reference_(options.kernels == "reference"),
        all_reduce_(group.all_reduce),
        state_(*this, options.threads,
               reference_ ? InstructionSet::kPortable : choose_instruction_set(options.kernels)) {
    if (options.precision != Precision::kFp32) {
      throw DeviceError(text("a CPU does not train in ", name_of(options.precision), ". Use fp32."));
    }
    if (group.ranks > 1 && !all_reduce_) throw ArgumentError("several ranks on CPUs need `all_reduce`.");
  }

  std::string description() const override {
    return text("CPU, fp32, ", reference_ ? "reference" : name_of(state_.set), " kernels, ",
                state_.pool.size(), state_.pool.size() == 1 ? " thread" : " threads");
  }

  std::size_t room_for_images() const override { return std::numeric_limits<std::size_t>::max(); }

  std::optional<Address> borrow(std::span<const std::byte> memory) const override {
    return Address(space(), memory.data());
  }

  bool is_asynchronous() const override { return false; }

  void upload(std::span<const std::byte> source, Address target) override {
    std::ranges::copy(source, target.in(space()).on_host());
  }

  void download(Address source, std::span<std::byte> target) override {
    std::copy_n(source.in(space()).on_host(), target.size(), target.begin());
  }

  std::function<training::LossState()> download_later(Address loss_state) override {
    return [state = *loss_state.in(space()).on_host<training::LossState>()] { return state; };
  }

  training::Task compile(std::span<const training::Job> jobs) override {
    const auto recording = std::make_shared<Recording>();
    for (const training::Job& job : jobs) record(job, *recording);
    return [recording] {
      for (const auto& kernel : recording->kernels) kernel();
    };
  }

  // In order, so that each kernel finds in the caches what it would in training.
  std::vector<std::vector<double>> time_kernels(std::span<const training::Job> jobs) override {
    using Clock = std::chrono::steady_clock;
    constexpr int kRuns = 5;
    std::vector<Recording> recordings(jobs.size());
    std::vector<std::vector<double>> fastest;
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      record(jobs[i], recordings[i]);
      fastest.emplace_back(recordings[i].kernels.size(), std::numeric_limits<double>::max());
    }
    for (int run = 0; run < kRuns; ++run) {
      for (std::size_t i = 0; i < jobs.size(); ++i) {
        for (std::size_t k = 0; k < fastest[i].size(); ++k) {
          const Clock::time_point start = Clock::now();
          recordings[i].kernels[k]();
          fastest[i][k] =
              std::min(fastest[i][k], std::chrono::duration<double>(Clock::now() - start).count());
        }
      }
    }
    return fastest;
  }

 private:
  void record(const training::Job& job, Recording& recording) {
    Launcher launcher(state_, recording);
    if (const auto* sum = std::get_if<training::AllReduce>(&job)) {
      const std::span<float> values(sum->data.on_host<float>(), sum->count);
      recording.kernels.push_back([this, values] { all_reduce_(values); });
    } else if (const auto* augment = std::get_if<training::Augment>(&job);
               augment && !reference_ && Launcher::can_augment(*augment)) {
      launcher.augment(*augment);
    } else if (!reference_ || !training::record_if_convolution(launcher, job)) {
      training::record_job(launcher, job);
    }
  }

  training::Memory acquire(std::size_t bytes) override {
    const auto buffer = std::make_shared<Buffer>(ceil_div(bytes, sizeof(float)));
    std::memset(buffer->data(), 0, bytes);
    return {buffer, {space(), buffer->data()}, bytes};
  }

  bool reference_;
  std::function<void(std::span<float>)> all_reduce_;
  DeviceState state_;
};

}  // namespace
}  // namespace duskdet::cpu

namespace duskdet::training {

std::unique_ptr<Device> make_cpu_device(const BackendOptions& options, const ProcessGroup& group) {
  return std::make_unique<cpu::CpuDevice>(options, group);
}

}  // namespace duskdet::training
