// Other libraries' arrays on the engine's GPU, through DLPack.
#pragma once

#include <dlpack.h>

#include <optional>

#include "bindings/bindings.h"
#include "engine/engine.h"

namespace duskdet::bindings {

struct GpuArray {
  const DLTensor& tensor;
  py::object owner;
};

// Borrows the arrays of one call, and makes the engine wait for the work that fills them.
class GpuArrayBorrower {
 public:
  explicit GpuArrayBorrower(const Engine& engine) : engine_(engine) {}

  GpuArray borrow(py::handle object);

 private:
  GpuArray borrow_through_c(py::handle object, const DLPackExchangeAPI& api);
  GpuArray borrow_through_python(py::handle object) const;
  void require_own_gpu(int device_type, int device_id) const;

  const Engine& engine_;
  std::optional<void*> awaited_stream_;
};

}  // namespace duskdet::bindings
