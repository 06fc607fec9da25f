// The interface between the engine and a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/device_pointer.h"
#include "core/precision.h"
#include "graph/graph.h"
#include "math/box.h"
#include "passes/quantize.h"

namespace duskdet {

// All that a back end needs to know of a model. Its parameters have been through `fold_parameters`.
struct FoldedModel {
  Graph graph;
  ParameterValues values;
  std::vector<Head> heads;
  std::vector<QuantizedFilters> quantized;  // Empty unless the precision is int8.
};

struct BackendOptions {
  int gpu = -1;  // -1 is the CPU.
  Precision precision = Precision::kFp32;
  int threads = 0;      // 0: as many as the process may use.
  std::string kernels;  // Forces one family of kernels; empty for the best.
  bool tune = false;
  std::filesystem::path cache_folder;                  // Empty: nothing is read or stored.
  std::vector<std::filesystem::path> library_folders;  // Where to look for NVIDIA's optional libraries.
  bool strict_int8 = false;  // Every quantised layer runs in integers, even where float is faster.
  bool emulate_amx = false;  // For tests, with other kernels than AVX-512's.
};

// The content of a JPEG file, for a GPU to decode to three channels in the batch's order.
struct JpegFile {
  std::span<const std::uint8_t> bytes;
};

// Interleaved 8-bit pixels, with as many channels as the network takes.
struct Image {
  std::variant<const std::uint8_t*, DevicePointer<const std::uint8_t>, JpegFile> pixels;
  Size size;
  std::ptrdiff_t row_stride = 0;  // In bytes.
};

struct ImageBatch {
  std::span<const Image> images;
  bool letterbox = false;
  bool bgr = false;  // The first three channels are in reverse order.
};

// What a program detects on: images of any size, or its input tensor in NCHW order.
using NetworkInput = std::variant<ImageBatch, std::span<const float>>;

struct DecodeOptions {
  float threshold = 0.25f;
  float nms_threshold = 0.45f;  // 0: no suppression.
  NmsRule nms;
  bool nms_in_pixels = false;  // Measure distances in pixels of the image, not in fractions of its sides.
  bool nms_across_classes =
      false;  // A box suppresses those of other classes too, and its own lesser classes.
};

using Detections = std::vector<Detection>;

struct KernelProfile {
  std::string kernel;
  std::vector<int> layers;
  double seconds = 0, flops = 0, bytes = 0;
};

struct Profile {
  double seconds = 0;
  std::vector<KernelProfile> steps;
  std::size_t arena_bytes = 0, weight_bytes = 0;
};

// A model compiled for one input shape and one list of outputs. Its kernels and memory plan never change.
class Program {
 public:
  virtual ~Program() = default;

  // Input and outputs are NCHW, in host memory. With no `outputs`, the network just runs.
  virtual void forward(std::span<const float> input, std::span<const std::span<float>> outputs) = 0;

  // For a program whose outputs are the heads' inputs. Each image's detections come in no particular order.
  virtual std::vector<Detections> detect(const NetworkInput& source, const DecodeOptions& options) = 0;

  // Median times of the network alone, on the input that it last had.
  virtual Profile profile(int repeats) = 0;

  // The memory that the program holds beyond the model's weights.
  virtual std::size_t bytes() const = 0;
};

// One model on one device. It outlives its programs, and it and they are used by one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // The layers must join at `input`.
  virtual std::unique_ptr<Program> compile(Shape input, std::span<const ValueId> outputs) = 0;

  virtual std::string description() const = 0;

  // After a NumericError: later programs run in fp32. No program may be alive. Only fp16 overflows, so a back
  // end without it has nothing to do.
  virtual void switch_to_fp32() {}

  // The stream on which a GPU back end reads images that are already on its device; 0 for a CPU.
  virtual std::uintptr_t input_stream() const { return 0; }

  // Makes that stream wait for what is queued on another library's.
  virtual void wait_for_stream([[maybe_unused]] void* stream) const {}

  // While the result lives, other libraries in this thread take the back end's GPU for the current one.
  virtual std::shared_ptr<void> make_current() const { return nullptr; }
};

}  // namespace duskdet
