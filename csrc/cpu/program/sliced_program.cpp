#include "cpu/program/sliced_program.h"

#include <utility>

namespace duskdet::cpu {
namespace {

class SlicedProgram final : public Program {
 public:
  SlicedProgram(std::unique_ptr<Program> program, int slices)
      : program_(std::move(program)), slices_(slices) {}

  void forward(std::span<const float> input, std::span<const std::span<float>> outputs) override {
    std::vector<std::span<float>> parts(outputs.size());
    for (int slice = 0; slice < slices_; ++slice) {
      for (std::size_t i = 0; i < outputs.size(); ++i) parts[i] = part(outputs[i], slice);
      program_->forward(part(input, slice), parts);
    }
  }

  std::vector<Detections> detect(const NetworkInput& source, const DecodeOptions& options) override {
    std::vector<Detections> found;
    for (int slice = 0; slice < slices_; ++slice) {
      for (Detections& detections : program_->detect(part(source, slice), options))
        found.push_back(std::move(detections));
    }
    return found;
  }

  Profile profile(int repeats) override {
    Profile profile = program_->profile(repeats * slices_);
    profile.seconds *= slices_;
    for (KernelProfile& step : profile.steps) {
      for (double* figure : {&step.seconds, &step.flops, &step.bytes}) *figure *= slices_;
    }
    return profile;
  }

  std::size_t bytes() const override { return program_->bytes(); }

 private:
  template <class T>
  std::span<T> part(std::span<T> whole, int slice) const {
    const std::size_t size = whole.size() / slices_;
    return whole.subspan(slice * size, size);
  }

  NetworkInput part(const NetworkInput& whole, int slice) const {
    const auto* batch = std::get_if<ImageBatch>(&whole);
    if (!batch) return part(std::get<std::span<const float>>(whole), slice);
    return ImageBatch{part(batch->images, slice), batch->letterbox, batch->bgr};
  }

  std::unique_ptr<Program> program_;
  int slices_;
};

}  // namespace

std::unique_ptr<Program> repeat_over_slices(std::unique_ptr<Program> program, int slices) {
  return slices == 1 ? std::move(program) : std::make_unique<SlicedProgram>(std::move(program), slices);
}

}  // namespace duskdet::cpu
