#include "cudnn/api.h"

#include <array>

#include "core/errors.h"
#include "core/os/shared_library.h"
#include "device/context.h"

namespace duskdet::cuda {

// The front library, libcudnn.so.9, aborts the process when one of its parts is missing. So the part with the
// graph API is opened directly, and those that it will need are opened before it can look for them.
CudnnApi::CudnnApi(std::span<const std::filesystem::path> folders) {
  const std::string remedy =
      text("cuDNN 9 is missing or incomplete: `pip install nvidia-cudnn-cu", CUDART_VERSION / 1000, "`.");
  const SharedLibrary graph("libcudnn_graph.so.9", folders, remedy);
  const std::filesystem::path folder = graph.path().parent_path();
  for (const char* part : {"heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    SharedLibrary(folder / text("libcudnn_", part, ".so.9"), {}, remedy);
  }
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = graph.find<Function>(name);
  };
  decltype(&cudnnGetCudartVersion) get_cuda_version;
  find(get_cuda_version, "cudnnGetCudartVersion");
  if (get_cuda_version() / 1000 != CUDART_VERSION / 1000) {
    throw DeviceError(text(graph.path().string(), " is for CUDA ", get_cuda_version() / 1000,
                           ", and this build is for CUDA ", CUDART_VERSION / 1000, ". ", remedy));
  }
  // The engines open cuBLAS themselves, and abort if they cannot.
  SharedLibrary(text("libcublasLt.so.", CUDART_VERSION / 1000), folders, remedy);
  find(get_version, "cudnnGetVersion");
  find(get_error_string, "cudnnGetErrorString");
  find(get_last_error_string, "cudnnGetLastErrorString");
  find(create, "cudnnCreate");
  find(destroy, "cudnnDestroy");
  find(set_stream, "cudnnSetStream");
  find(create_descriptor, "cudnnBackendCreateDescriptor");
  find(destroy_descriptor, "cudnnBackendDestroyDescriptor");
  find(set_attribute, "cudnnBackendSetAttribute");
  find(get_attribute, "cudnnBackendGetAttribute");
  find(finalize, "cudnnBackendFinalize");
  find(execute, "cudnnBackendExecute");
}

void CudnnApi::check(cudnnStatus_t status, std::string_view action) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> detail{};
  get_last_error_string(detail.data(), detail.size() - 1);
  const std::string message =
      text("cuDNN cannot ", action, ": ", get_error_string(status), ". ", detail.data());
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

Descriptor::Descriptor(const CudnnApi& api, cudnnBackendDescriptorType_t type) : api_(&api) {
  cudnnBackendDescriptor_t handle = nullptr;
  api.check(api.create_descriptor(type, &handle), "create a descriptor");
  handle_.reset(handle, [destroy = api.destroy_descriptor, origin = Origin()](
                            cudnnBackendDescriptor_t owned) { origin.free([&] { destroy(owned); }); });
}

Descriptor& Descriptor::set(Name name, Type type, std::int64_t count, const void* values) {
  api_->check(api_->set_attribute(get(), name, type, count, values), "take an attribute");
  return *this;
}

Descriptor& Descriptor::finalize() {
  api_->check(api_->finalize(get()), "complete a descriptor");
  return *this;
}

bool Descriptor::try_finalize() { return api_->finalize(get()) == CUDNN_STATUS_SUCCESS; }

std::int64_t Descriptor::read(Name name, Type type, std::int64_t max_count, void* values) const {
  std::int64_t count = 0;
  api_->check(api_->get_attribute(get(), name, type, max_count, &count, values), "give an attribute");
  return count;
}

}  // namespace duskdet::cuda
