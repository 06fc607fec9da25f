#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "device/context.h"
#include "device/pointer.h"

namespace duskdet::cuda {

// The JPEG engines of NVIDIA's data-centre cards, through nvJPEG. It is made and used within the context's
// Scope. nvJPEG's other back ends, which any card has, are no faster than two cores of a processor.
class JpegDecoder {
 public:
  struct Job {
    std::span<const std::uint8_t> file;
    Size size;
    DevicePointer<std::uint8_t> pixels;
    std::ptrdiff_t row_stride;
  };

  // Throws a DeviceError without the library or the engines.
  JpegDecoder(const Context& context, std::span<const std::filesystem::path> library_folders);
  ~JpegDecoder();

  // Queues the decoding to three interleaved channels. Throws an ImageError if any file is refused.
  void decode(std::span<const Job> jobs, bool bgr);

 private:
  struct Library;

  const Context& context_;
  std::unique_ptr<Library> library_;
  std::shared_ptr<void> handle_, state_;
};

}  // namespace duskdet::cuda
