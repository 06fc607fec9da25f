#include "bindings/gpu_arrays.h"

#include "core/errors.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

const DLPackExchangeAPI* exchange_api_of(py::handle object) {
  const py::object capsule =
      py::getattr(py::type::handle_of(object), "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api = capsule.cast<py::capsule>().get_pointer<const DLPackExchangeAPI>();
  return api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

}  // namespace

// PyTorch's `__dlpack__` takes as long as a small network's share of a batch. Its C interface is much faster.
GpuArray GpuArrayBorrower::borrow(py::handle object) {
  const DLPackExchangeAPI* const api = exchange_api_of(object);
  return api ? borrow_through_c(object, *api) : borrow_through_python(object);
}

GpuArray GpuArrayBorrower::borrow_through_c(py::handle object, const DLPackExchangeAPI& api) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0) throw py::error_already_set();
  const py::capsule owner(managed, [](void* pointer) {
    auto* const tensor = static_cast<DLManagedTensorVersioned*>(pointer);
    if (tensor->deleter) tensor->deleter(tensor);
  });
  const DLDevice device = managed->dl_tensor.device;
  require_own_gpu(device.device_type, device.device_id);
  void* stream = nullptr;
  if (api.current_work_stream(device.device_type, device.device_id, &stream) != 0)
    throw py::error_already_set();
  if (awaited_stream_ != stream) engine_.wait_for_stream(stream);
  awaited_stream_ = stream;
  return {managed->dl_tensor, owner};
}

GpuArray GpuArrayBorrower::borrow_through_python(py::handle object) const {
  const auto [device_type, device_id] = object.attr("__dlpack_device__")().cast<std::pair<int, int>>();
  require_own_gpu(device_type, device_id);
  const std::shared_ptr<void> current = engine_.make_current();  // PyTorch exports from the current GPU only.
  // Given our stream, the producer makes it wait for the work that fills the array.
  // The capsule is not marked as consumed, so it frees the tensor itself when it goes.
  const py::capsule capsule = object.attr("__dlpack__")("stream"_a = engine_.input_stream());
  const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!managed) throw py::error_already_set();
  return {managed->dl_tensor, capsule};
}

void GpuArrayBorrower::require_own_gpu(int device_type, int device_id) const {
  if (device_type != kDLCUDA || device_id != engine_.gpu())
    throw ArgumentError(
        text("the image is not on GPU ", engine_.gpu(), ", where the model is. Move one of them."));
}

}  // namespace duskdet::bindings
