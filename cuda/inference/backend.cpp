// The CUDA back end.
#include <memory>
#include <utility>

#include "core/errors.h"
#include "inference/program.h"
#include "runtime/devices.h"

namespace duskdet::cuda {
namespace {

class GpuBackend final : public Backend {
 public:
  GpuBackend(FoldedModel model, const BackendOptions& options)
      : context_(options.gpu, find_lesser_card(family_name(options.kernels))),
        folded_(std::move(model)),
        options_(options) {
    const Context::Scope scope(context_);
    model_ = std::make_unique<DeviceModel>(context_, folded_, options_);
  }

  // The context stays, so images that were ordered on its stream meanwhile are still waited for.
  void switch_to_fp32() override {
    const Context::Scope scope(context_);
    context_.synchronize();
    options_.precision = Precision::kFp32;
    model_ = std::make_unique<DeviceModel>(context_, folded_, options_);
  }

  std::unique_ptr<Program> compile(Shape input, std::span<const ValueId> outputs) override {
    const Context::Scope scope(context_);
    return compile_program(*model_, input, outputs);
  }

  std::string description() const override {
    return text(context_.properties().name, " (cuda:", context_.gpu(), "), ", name_of(model_->precision),
                ", ", model_->chooser.description());
  }

  std::uintptr_t input_stream() const override { return reinterpret_cast<std::uintptr_t>(context_.stream()); }

  void wait_for_stream(void* stream) const override {
    const Context::Scope scope(context_);
    context_.wait_for(static_cast<cudaStream_t>(stream));
  }

  std::shared_ptr<void> make_current() const override { return std::make_shared<Context::Scope>(context_); }

 private:
  Context context_;
  const FoldedModel folded_;
  BackendOptions options_;
  std::unique_ptr<DeviceModel> model_;
};

}  // namespace
}  // namespace duskdet::cuda

namespace duskdet {

std::unique_ptr<Backend> make_gpu_backend(FoldedModel model, const BackendOptions& options) {
  return std::make_unique<cuda::GpuBackend>(std::move(model), options);
}

}  // namespace duskdet
