#include "detection/jpeg_decoder.h"

#include <string_view>
#include <vector>

#include "core/errors.h"
#include "core/os/shared_library.h"

namespace duskdet::cuda {

// The part of nvjpeg.h that we use, so that the build needs no header.
struct JpegDecoder::Library {
  static constexpr int kMaxPlanes = 4;
  struct Planes {
    void* data[kMaxPlanes];
    std::size_t pitch[kMaxPlanes];
  };
  static constexpr int kHardware = 3, kRgb = 5, kBgr = 6;
  static constexpr int kNoMemory = 5, kNoHardware = 7;
  // Smooth upsampling of the colours gives libjpeg's pixels to within 1. Without it they differ by up to 64.
  static constexpr unsigned kInterpolateChroma = 1 << 5;

  explicit Library(std::span<const std::filesystem::path> folders)
      : file(text("libnvjpeg.so.", CUDART_VERSION / 1000), folders,
             text("Decoding on the GPU needs nvJPEG: `pip install nvidia-nvjpeg",
                  CUDART_VERSION < 13000 ? "-cu12" : "", "`.")) {}

  static void check(int status, std::string_view action) {
    if (status == 0) return;
    const std::string message = text("nvJPEG cannot ", action, " (status ", status, ").");
    if (status == kNoMemory) throw OutOfMemory(message + " The GPU's memory is full.");
    throw DeviceError(message + " Decode on the CPU instead.");
  }

  SharedLibrary file;
  using Create = int(int, void*, void*, unsigned, void**);
  Create* create = file.find<Create>("nvjpegCreateEx");
  int (*destroy)(void*) = file.find<int(void*)>("nvjpegDestroy");
  int (*create_state)(void*, void**) = file.find<int(void*, void**)>("nvjpegJpegStateCreate");
  int (*destroy_state)(void*) = file.find<int(void*)>("nvjpegJpegStateDestroy");
  using Describe = int(void*, const std::uint8_t*, std::size_t, int*, int*, int*, int*);
  Describe* describe = file.find<Describe>("nvjpegGetImageInfo");
  using Prepare = int(void*, void*, int, int, int);
  Prepare* prepare = file.find<Prepare>("nvjpegDecodeBatchedInitialize");
  using Decode = int(void*, void*, const std::uint8_t* const*, const std::size_t*, Planes*, cudaStream_t);
  Decode* decode = file.find<Decode>("nvjpegDecodeBatched");
};

JpegDecoder::JpegDecoder(const Context& context, std::span<const std::filesystem::path> library_folders)
    : context_(context), library_(std::make_unique<Library>(library_folders)) {
  const auto owned = [](void* object, int (*destroy)(void*)) {
    return std::shared_ptr<void>(
        object, [destroy, origin = Origin()](void* held) { origin.free([&] { destroy(held); }); });
  };
  void *handle = nullptr, *state = nullptr;
  const int status =
      library_->create(Library::kHardware, nullptr, nullptr, Library::kInterpolateChroma, &handle);
  if (status == Library::kNoHardware)
    throw DeviceError(
        text("the ", context.properties().name, " has no JPEG engines. Decode on the CPU instead."));
  Library::check(status, "start");
  handle_ = owned(handle, library_->destroy);
  Library::check(library_->create_state(handle, &state), "start");
  state_ = owned(state, library_->destroy_state);
}

JpegDecoder::~JpegDecoder() = default;

void JpegDecoder::decode(std::span<const Job> jobs, bool bgr) {
  std::vector<const std::uint8_t*> files;
  std::vector<std::size_t> lengths;
  std::vector<Library::Planes> targets;
  for (const Job& job : jobs) {
    // nvJPEG writes as many pixels as it finds, so it must agree with the room that was made for them.
    int planes = 0, sampling = 0, widths[Library::kMaxPlanes] = {}, heights[Library::kMaxPlanes] = {};
    if (library_->describe(handle_.get(), job.file.data(), job.file.size(), &planes, &sampling, widths,
                           heights) != 0 ||
        Size{widths[0], heights[0]} != job.size) {
      throw ImageError("nvJPEG cannot read the header of an image.");
    }
    files.push_back(job.file.data());
    lengths.push_back(job.file.size());
    targets.push_back({{opaque(job.pixels)}, {static_cast<std::size_t>(job.row_stride)}});
  }
  // This also resets the state after a batch that failed.
  Library::check(library_->prepare(handle_.get(), state_.get(), static_cast<int>(jobs.size()), 1,
                                   bgr ? Library::kBgr : Library::kRgb),
                 "prepare a batch");
  if (const int status = library_->decode(handle_.get(), state_.get(), files.data(), lengths.data(),
                                          targets.data(), context_.stream())) {
    context_.synchronize();
    throw ImageError(text("nvJPEG cannot decode an image (status ", status, ")."));
  }
}

}  // namespace duskdet::cuda
