#include "device/context.h"

#include <cuda.h>

#include <algorithm>
#include <atomic>

#include "core/errors.h"
#include "runtime/devices.h"

namespace duskdet::cuda {
namespace {

// Edges between overlapping kernels came with the driver of CUDA 12.3.
constexpr int kMinDriver = std::max(12030, CUDART_VERSION / 1000 * 1000);
constexpr const char* kForkProblem =
    "CUDA was in use before this process was forked, and does not survive a fork. Start worker processes "
    "with the `spawn` method";

// The fork generation in which the driver was started, or -1.
std::atomic<int> started_generation = -1;

bool forked_since_start() { return started_generation >= 0 && started_generation != fork_generation(); }

std::string version_text(int version) { return text(version / 1000, '.', version % 1000 / 10); }

std::string explain_missing_gpus(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (driver < kMinDriver) {
    return text("the NVIDIA driver supports CUDA ", version_text(driver), ", but this build needs ",
                version_text(kMinDriver), ". Update the driver, or reinstall duskdet with an older nvcc");
  }
  if (status == cudaErrorNoDevice) return "the NVIDIA driver shows no GPU. Check CUDA_VISIBLE_DEVICES";
  const bool perhaps_forked = status == cudaErrorInitializationError;
  return text("the NVIDIA driver does not start: ", cudaGetErrorString(status),
              perhaps_forked
                  ? ". If this process was forked from one that used CUDA, start it with the `spawn` method"
                  : "");
}

// Null until the first Scope, so that an empty buffer can be made and dropped where there is no driver.
std::atomic<decltype(&cuCtxGetCurrent)> get_current;
std::atomic<decltype(&cuCtxSetCurrent)> set_current;

void* current_driver_context() {
  CUcontext current = nullptr;
  const auto get = get_current.load();
  return get && get(&current) == CUDA_SUCCESS ? current : nullptr;
}

void make_current(void* context) {
  if (const auto set = set_current.load()) set(static_cast<CUcontext>(context));
}

int attribute(cudaDeviceAttr which, int gpu) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, gpu), "read the GPU's properties");
  return value;
}

DeviceProperties open_device(int gpu) {
  const GpuSurvey survey = survey_gpus();
  if (survey.devices.empty()) {
    throw DeviceError(text("cannot use a GPU: ", survey.problem, ". The device `cpu` needs none."));
  }
  if (gpu >= std::ssize(survey.devices)) {
    throw DeviceError(
        text("there is no GPU ", gpu, ": this machine has cuda:0 to cuda:", survey.devices.size() - 1, "."));
  }
  const Gpu& found = survey.devices[gpu];
  DeviceProperties device{found.name, found.major * 10 + found.minor,
                          attribute(cudaDevAttrMultiProcessorCount, gpu),
                          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu)};
  if (device.capability < kMinComputeCapability) {
    throw DeviceError(text("the ", device.name, " has compute capability ", found.major, '.', found.minor,
                           ", and duskdet needs 7.5 or more. Use the device `cpu`."));
  }
  check(cudaDriverGetVersion(&device.driver), "read the driver's version");
  // Memory moves its bus's width twice in each of its own cycles.
  device.memory_bytes_per_cycle = 2.0 * attribute(cudaDevAttrGlobalMemoryBusWidth, gpu) / 8 *
                                  attribute(cudaDevAttrMemoryClockRate, gpu) /
                                  attribute(cudaDevAttrClockRate, gpu) / device.multiprocessors;
  device.products_per_cycle = products_per_cycle_of(device.capability, device.name);
  device.l2_bytes = attribute(cudaDevAttrL2CacheSize, gpu);
  return device;
}

}  // namespace

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a CUDA stream");
  return Stream(stream);
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create a CUDA event");
  return Event(event);
}

void* driver_function(const char* name) {
  constexpr unsigned kInterfaceVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kInterfaceVersion, cudaEnableDefault, nullptr),
        "look into the NVIDIA driver");
  if (!function) throw DeviceError(text("the NVIDIA driver lacks ", name, ". Update it."));
  return function;
}

// The driver's context is saved, not the runtime's device number: to restore device 0 in a thread that never
// chose one would create a context on that card.
Context::Scope::Scope(const Context& context) {
  if (forked_since_start()) throw DeviceError(text("cannot use the GPU: ", kForkProblem, "."));
  if (!get_current.load()) {
    set_current = reinterpret_cast<decltype(&cuCtxSetCurrent)>(driver_function("cuCtxSetCurrent"));
    get_current = reinterpret_cast<decltype(&cuCtxGetCurrent)>(driver_function("cuCtxGetCurrent"));
  }
  previous_ = current_driver_context();
  check(cudaSetDevice(context.gpu()), "open the GPU");
}

Context::Scope::~Scope() { make_current(previous_); }

Origin::Origin() : driver_context_(current_driver_context()) {}

void* Origin::swap_driver_context(void* wanted) {
  void* const previous = current_driver_context();
  make_current(wanted);
  return previous;
}

Context::Context(int gpu, std::optional<LesserCard> acts_as) : gpu_(gpu), properties_(open_device(gpu)) {
  if (acts_as) properties_ = acting_as(*acts_as, properties_);
  const Scope scope(*this);
  stream_ = make_stream();
}

void Context::wait_for(cudaStream_t other) const {
  if (cudaStreamQuery(other) == cudaSuccess) return;
  cudaGetLastError();
  const Event done = make_event();
  check(cudaEventRecord(done.get(), other), "wait for an image");
  check(cudaStreamWaitEvent(stream(), done.get()), "wait for an image");
}

void Context::require_same(const Context* owner) const {
  if (owner != this) throw DeviceError("a GPU resource of one context was given to another.");
}

}  // namespace duskdet::cuda

namespace duskdet {

GpuSurvey survey_gpus() {
  if (cuda::forked_since_start()) return {.problem = cuda::kForkProblem};
  int count = 0, driver = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || cudaDriverGetVersion(&driver) != cudaSuccess || driver < cuda::kMinDriver) {
    cudaGetLastError();
    return {.problem = cuda::explain_missing_gpus(status)};
  }
  cuda::started_generation = fork_generation();
  GpuSurvey survey;
  for (int gpu = 0; gpu < count; ++gpu) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, gpu), "read the GPU's properties");
    survey.devices.push_back(
        {properties.name, properties.major, properties.minor, properties.totalGlobalMem});
  }
  return survey;
}

}  // namespace duskdet
