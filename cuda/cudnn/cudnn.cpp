#include "cudnn/cudnn.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/errors.h"
#include "cudnn/api.h"

namespace duskdet::cuda {
namespace {

enum TensorId : std::int64_t { kInput = 1, kFilters, kOutput };

constexpr std::size_t kMaxWorkspaceBytes = 256 << 20;

class Plan final : public CudnnPlan {
 public:
  // A plan refers to the descriptors that it was made from.
  Plan(const CudnnApi& api, cudnnHandle_t handle, Descriptor plan, std::vector<Descriptor> sources)
      : api_(api), handle_(handle), sources_(std::move(sources)), plan_(std::move(plan)) {}

  std::size_t workspace_bytes() const override {
    std::int64_t bytes = 0;
    plan_.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    return bytes;
  }

  std::string serialized() const override {
    constexpr auto kName = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
    try {
      std::string json(plan_.read(kName, CUDNN_TYPE_CHAR, 0, nullptr), '\0');
      plan_.read(kName, CUDNN_TYPE_CHAR, std::ssize(json), json.data());
      return json;
    } catch (const DeviceError&) {
      return "";
    }
  }

  LibraryCall call(const ConvolutionTask& task, const PackedFilters& filters,
                   DevicePointer<std::byte> workspace) const override {
    const std::array addresses{opaque(task.input.data), opaque(filters.weights<std::byte>()),
                               opaque(task.output.data)};
    Descriptor operands(api_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {kInput, kFilters, kOutput})
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.size(), addresses.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, opaque(workspace))
        .finalize();
    return [this, operands](cudaStream_t stream) {
      api_.check(api_.set_stream(handle_, stream), "take a stream");
      api_.check(api_.execute(handle_, plan_.get(), operands.get()), "run a convolution");
    };
  }

 private:
  const CudnnApi& api_;
  cudnnHandle_t handle_;
  std::vector<Descriptor> sources_;
  Descriptor plan_;
};

class Library final : public Cudnn {
 public:
  Library(const Context& context, std::span<const std::filesystem::path> folders) : api_(folders) {
    api_.check(api_.create(&handle_), "start");
    api_.check(api_.set_stream(handle_, context.stream()), "take a stream");
  }
  ~Library() override {
    origin_.free([&] { api_.destroy(handle_); });
  }

  std::string version() const override { return text(api_.get_version()); }

  std::vector<std::shared_ptr<const CudnnPlan>> plans_for(const ConvolutionTask& task,
                                                          int max_count) override {
    std::vector<std::shared_ptr<const CudnnPlan>> plans;
    std::vector<Descriptor> sources = describe(task);
    if (sources.empty()) return plans;
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor& configuration : configurations(sources.back(), mode)) {
        if (!is_acceptable(configuration, task.type())) continue;
        Descriptor plan = new_plan();
        if (!plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).try_finalize()) continue;
        std::vector<Descriptor> kept = sources;
        kept.push_back(configuration);
        auto made = std::make_shared<Plan>(api_, handle_, plan, std::move(kept));
        if (made->workspace_bytes() <= kMaxWorkspaceBytes) plans.push_back(std::move(made));
        if (std::ssize(plans) == max_count) return plans;
      }
      if (!plans.empty()) break;
    }
    return plans;
  }

  std::shared_ptr<const CudnnPlan> restore(const std::string& serialized) override {
    try {
      Descriptor plan = new_plan();
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(serialized),
               serialized.data());
      return std::make_shared<Plan>(api_, handle_, plan.finalize(), std::vector<Descriptor>());
    } catch (const DeviceError&) {
      return nullptr;
    }
  }

 private:
  // Newer versions prefer a device descriptor to the handle, but those before 9.8 have none.
  Descriptor new_plan() const {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return Descriptor(api_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
#pragma GCC diagnostic pop
  }

  static cudnnDataType_t data_type_of(ElementType element) {
    switch (element) {
      case ElementType::kFp16: return CUDNN_DATA_HALF;
      case ElementType::kBf16: return CUDNN_DATA_BFLOAT16;
      case ElementType::kUint8: return CUDNN_DATA_UINT8;
      case ElementType::kFp32: break;
    }
    return CUDNN_DATA_FLOAT;
  }

  Descriptor tensor(TensorId id, ElementType element, Shape shape, std::int64_t stride) const {
    return Descriptor(api_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type_of(element))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape.n, shape.c, shape.h, shape.w})
        .set(CUDNN_ATTR_TENSOR_STRIDES, {stride * shape.w * shape.h, 1, stride * shape.w, stride})
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
        .finalize();
  }

  // The task's descriptors, the graph last. Empty if cuDNN cannot express it.
  std::vector<Descriptor> describe(const ConvolutionTask& task) const {
    const Axis &y = task.window.y, &x = task.window.x;
    const int channels = task.input.shape.c / task.groups;
    const Descriptor input = tensor(kInput, task.type(), task.input.shape, task.input.stride);
    const Descriptor filters =
        tensor(kFilters, task.type(), {task.filters(), channels, y.size, x.size}, channels);
    const Descriptor output = tensor(kOutput, task.type(), task.output.shape, task.output.stride);
    Descriptor window(api_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {y.pad_before, x.pad_before})
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {y.pad_after, x.pad_after})
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {y.dilation, x.dilation})
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {y.stride, x.stride});
    if (!window.try_finalize()) return {};
    Descriptor operation(api_, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filters)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, output)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.f)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.f);
    if (!operation.try_finalize()) return {};
    Descriptor graph(api_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_);
    if (!graph.try_finalize()) return {};
    return {input, filters, output, window, operation, graph};
  }

  std::vector<Descriptor> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) const {
    Descriptor heuristic(api_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) return {};
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> handles(
        heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
    if (handles.empty()) return {};
    for (auto& handle : handles) handle = found.emplace_back(api_, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const std::int64_t count = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                              std::ssize(handles), handles.data());
    found.erase(found.begin() + std::min(count, std::ssize(found)), found.end());
    return found;
  }

  // Tensor cores would make fp32 into TF32.
  bool is_acceptable(const Descriptor& configuration, ElementType element) const {
    const Descriptor engine(api_, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t handle = engine.get();
    configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
    const auto any_note = [&](Descriptor::Name name, Descriptor::Type type,
                              std::initializer_list<int> unwanted) {
      std::array<int, 32> notes{};
      const auto end = notes.begin() + engine.read(name, type, notes.size(), notes.data());
      return std::find_first_of(notes.begin(), end, unwanted.begin(), unwanted.end()) != end;
    };
    const auto any_numerical_note = [&](std::initializer_list<int> unwanted) {
      return any_note(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, unwanted);
    };
    return !any_note(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                     {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}) &&
           !any_numerical_note({CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_FFT}) &&
           !any_numerical_note({element == ElementType::kFp32 ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                                                              : CUDNN_NUMERICAL_NOTE_WINOGRAD});
  }

  CudnnApi api_;
  cudnnHandle_t handle_ = nullptr;
  Origin origin_;
};

}  // namespace

std::string cudnn_header_version() { return text(CUDNN_MAJOR, '.', CUDNN_MINOR, '.', CUDNN_PATCHLEVEL); }

std::unique_ptr<Cudnn> open_cudnn(const Context& context, std::span<const std::filesystem::path> folders) {
  return std::make_unique<Library>(context, folders);
}

}  // namespace duskdet::cuda
