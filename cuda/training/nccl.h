// Sums over the GPUs of a group with NCCL, beside the work of the context's own stream.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "device/context.h"
#include "device/pointer.h"
#include "training/device.h"

namespace duskdet::cuda {

class Communicator {
 public:
  // Waits for all ranks of the group.
  Communicator(const Context& context, const training::ProcessGroup& group,
               std::span<const std::filesystem::path> library_folders);
  ~Communicator();

  // Begins once the context's stream has done what it now holds.
  void begin_sum(DevicePointer<float> values, std::int64_t count);

  // Makes the context's stream wait for the sums begun so far.
  void join();

  // Throws if the link to another rank has failed.
  void check_health();

  struct Library;

 private:
  const Context& context_;
  std::unique_ptr<Library> library_;
  Stream stream_;
  Event event_;
  void* handle_ = nullptr;
  Origin origin_;
};

}  // namespace duskdet::cuda
