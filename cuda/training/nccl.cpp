#include "training/nccl.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/os/shared_library.h"

namespace duskdet::cuda {

// The part of nccl.h that we use. It has been the same since NCCL 2.13, so the build needs no header.
struct Communicator::Library {
  struct Id {
    char bytes[128];
  };
  static constexpr int kFloat32 = 7, kSum = 0, kRemoteError = 6;

  explicit Library(std::span<const std::filesystem::path> folders)
      : file("libnccl.so.2", folders,
             text("Training on several GPUs needs NCCL: `pip install nvidia-nccl-cu", CUDART_VERSION / 1000,
                  "`.")) {}

  void check(int result, std::string_view action) const {
    if (result == 0) return;
    const std::string_view detail = last_error(nullptr);
    throw DeviceError(text("NCCL cannot ", action, ": ", describe(result), detail.empty() ? "" : ": ", detail,
                           ". ", result == kRemoteError ? "Another rank may have ended. " : "",
                           "NCCL_DEBUG=WARN tells more."));
  }

  SharedLibrary file;
  const char* (*describe)(int) = file.find<const char*(int)>("ncclGetErrorString");
  const char* (*last_error)(void*) = file.find<const char*(void*)>("ncclGetLastError");
  int (*make_id)(Id*) = file.find<int(Id*)>("ncclGetUniqueId");
  int (*join)(void**, int, Id, int) = file.find<int(void**, int, Id, int)>("ncclCommInitRank");
  int (*abort)(void*) = file.find<int(void*)>("ncclCommAbort");
  int (*health)(void*, int*) = file.find<int(void*, int*)>("ncclCommGetAsyncError");
  using AllReduce = int(const void*, void*, std::size_t, int, int, void*, cudaStream_t);
  AllReduce* all_reduce = file.find<AllReduce>("ncclAllReduce");
};

Communicator::Communicator(const Context& context, const training::ProcessGroup& group,
                           std::span<const std::filesystem::path> library_folders)
    : context_(context),
      library_(std::make_unique<Library>(library_folders)),
      stream_(make_stream()),
      event_(make_event()) {
  Library::Id id{};
  if (group.nccl_id.size() != sizeof id)
    throw ArgumentError("ranks on GPUs need the `nccl_id` that one of them made.");
  std::ranges::copy(group.nccl_id, id.bytes);
  library_->check(library_->join(&handle_, group.ranks, id, group.rank), "join the ranks");
}

// Unlike ncclCommDestroy, this does not wait for ranks that may be gone.
Communicator::~Communicator() {
  if (handle_) origin_.free([&] { library_->abort(handle_); });
}

void Communicator::begin_sum(DevicePointer<float> values, std::int64_t count) {
  check(cudaEventRecord(event_.get(), context_.stream()), "order the GPU's work");
  check(cudaStreamWaitEvent(stream_.get(), event_.get()), "order the GPU's work");
  library_->check(library_->all_reduce(opaque(values), opaque(values), count, Library::kFloat32,
                                       Library::kSum, handle_, stream_.get()),
                  "sum the gradients");
}

void Communicator::join() {
  check(cudaEventRecord(event_.get(), stream_.get()), "order the GPU's work");
  check(cudaStreamWaitEvent(context_.stream(), event_.get()), "order the GPU's work");
}

// A failed sum still waits on the GPU, and would hold up every later free, unless it is aborted.
void Communicator::check_health() {
  int result = 0;
  library_->check(library_->health(handle_, &result), "report its state");
  if (result != 0) library_->abort(std::exchange(handle_, nullptr));
  library_->check(result, "sum the gradients");
}

}  // namespace duskdet::cuda

std::string duskdet::training::make_nccl_id(std::span<const std::filesystem::path> library_folders) {
  const cuda::Communicator::Library library(library_folders);
  cuda::Communicator::Library::Id id{};
  library.check(library.make_id(&id), "name a group of GPUs");
  return {id.bytes, sizeof id};
}
