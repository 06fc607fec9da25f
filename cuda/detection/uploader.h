#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/thread_pool.h"
#include "detection/jpeg_decoder.h"
#include "detection/kernels.h"
#include "device/memory.h"

namespace duskdet::cuda {

// Brings a batch's images to the GPU through page-locked memory, sending each piece while it fills the next.
class ImageUploader {
 public:
  ImageUploader(const Context& context, const BackendOptions& options)
      : context_(context), threads_(options.threads), library_folders_(options.library_folders) {}

  // Sets where each job's pixels lie. Each has its `size` and `fitted` already. The stream must have
  // finished with the previous batch.
  void upload(const ImageBatch& batch, int channels, std::span<ImageJob> jobs);

 private:
  ThreadPool& pool();
  void decode_jpegs(const ImageBatch& batch, std::span<ImageJob> jobs);

  const Context& context_;
  int threads_;
  std::vector<std::filesystem::path> library_folders_;
  PinnedBuffer staging_;
  DeviceBuffer pixels_;
  std::unique_ptr<ThreadPool> pool_;    // Started by the first large batch.
  std::optional<JpegDecoder> decoder_;  // Started by the first JPEG.
  DeviceBuffer decoded_;
};

}  // namespace duskdet::cuda
