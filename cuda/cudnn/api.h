// The few functions of cuDNN that we call, and an owner for its descriptors.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace duskdet::cuda {

struct CudnnApi {
  explicit CudnnApi(std::span<const std::filesystem::path> folders);

  // Throws a DeviceError with cuDNN's own explanation.
  void check(cudnnStatus_t status, std::string_view action) const;

  decltype(&cudnnGetVersion) get_version;
  decltype(&cudnnGetErrorString) get_error_string;
  decltype(&cudnnGetLastErrorString) get_last_error_string;
  decltype(&cudnnCreate) create;
  decltype(&cudnnDestroy) destroy;
  decltype(&cudnnSetStream) set_stream;
  decltype(&cudnnBackendCreateDescriptor) create_descriptor;
  decltype(&cudnnBackendDestroyDescriptor) destroy_descriptor;
  decltype(&cudnnBackendSetAttribute) set_attribute;
  decltype(&cudnnBackendGetAttribute) get_attribute;
  decltype(&cudnnBackendFinalize) finalize;
  decltype(&cudnnBackendExecute) execute;
};

// Copies share one descriptor.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  Descriptor(const CudnnApi& api, cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  Descriptor& set(Name name, Type type, std::int64_t count, const void* values);
  template <class Value>
  Descriptor& set(Name name, Type type, const Value& value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set(Name name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  Descriptor& set(Name name, std::initializer_list<std::int64_t> numbers) {
    return set(name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.begin());
  }

  Descriptor& finalize();

  // False if cuDNN turns the descriptor down, as it does with an engine that cannot run a graph.
  bool try_finalize();

  // Reads up to `max_count` values, and returns how many there are.
  std::int64_t read(Name name, Type type, std::int64_t max_count, void* values) const;

 private:
  const CudnnApi* api_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> handle_;
};

}  // namespace duskdet::cuda
