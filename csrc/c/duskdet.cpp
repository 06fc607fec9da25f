// The C interface over the engine. No exception crosses it.
#pragma GCC visibility push(default)
#include "c/duskdet.h"
#pragma GCC visibility pop

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <limits>
#include <mutex>
#include <new>
#include <utility>

#include "c/text_files.h"
#include "core/paths.h"
#include "darknet/inspect.h"
#include "darknet/weights.h"
#include "engine/engine.h"

using namespace duskdet;

struct duskdet_detector {
  std::unique_ptr<Engine> engine;
  Size size;
  bool letterbox = false;
  std::string device;
  std::vector<std::string> names;

  std::mutex warnings_mutex;
  std::deque<std::string> warnings;  // Given ones stay, so that their text does.
  std::size_t warnings_given = 0;
};

struct duskdet_results {
  std::vector<std::vector<duskdet_box>> images;
};

namespace {

constexpr int kMaxThreads = 1024;

// A field that is added later must not hide in the padding at a struct's end.
static_assert(offsetof(duskdet_load_options, reserved) + sizeof(std::int32_t) ==
              sizeof(duskdet_load_options));
static_assert(offsetof(duskdet_detect_options, channel_order) + sizeof(std::int32_t) ==
              sizeof(duskdet_detect_options));

// Of a fixed size, so that reporting a lack of memory needs none.
thread_local char last_error[4096];

duskdet_status fail(duskdet_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

duskdet_status status_of(const Error& error) noexcept {
  constexpr std::pair<std::string_view, duskdet_status> kStatuses[] = {
      {"ArgumentError", DUSKDET_ERROR_ARGUMENT}, {"FileError", DUSKDET_ERROR_FILE},
      {"CfgError", DUSKDET_ERROR_CFG},           {"WeightsError", DUSKDET_ERROR_WEIGHTS},
      {"ImageError", DUSKDET_ERROR_IMAGE},       {"LimitError", DUSKDET_ERROR_LIMIT},
      {"DeviceError", DUSKDET_ERROR_DEVICE},     {"NumericError", DUSKDET_ERROR_NUMERIC},
      {"NamesError", DUSKDET_ERROR_NAMES}};
  for (const auto& [kind, status] : kStatuses) {
    if (kind == error.kind()) return status;
  }
  return DUSKDET_ERROR_INTERNAL;
}

// Hands the caller what `make` gives, or else null and an error.
template <class Handle, class Make>
duskdet_status deliver(Handle** target, const Make& make) {
  if (!target)
    return fail(DUSKDET_ERROR_ARGUMENT, "the last argument is NULL. Pass the address of a pointer.");
  *target = nullptr;
  try {
    *target = make().release();
    return DUSKDET_OK;
  } catch (const Error& error) {
    return fail(status_of(error), error.what());
  } catch (const std::bad_alloc&) {
    return fail(DUSKDET_ERROR_LIMIT, "out of memory. Use a smaller input size.");
  } catch (const std::system_error& error) {
    return fail(DUSKDET_ERROR_LIMIT, error.what());
  } catch (const std::exception& error) {
    return fail(DUSKDET_ERROR_INTERNAL, error.what());
  }
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw ArgumentError(text(message...));
}

// The fields that the caller's header has, over the defaults.
template <class Options>
Options complete(const Options* given, Options defaults) {
  if (!given) return defaults;
  const std::size_t size = given->struct_size;
  require(size >= sizeof size && size % sizeof size == 0, "the options' struct_size is ", size,
          ". Start them from their DUSKDET_..._INIT.");
  require(size <= sizeof defaults,
          "the options were not started from their DUSKDET_..._INIT, or come from a later duskdet.h than "
          "this library, version " DUSKDET_VERSION ".");
  std::memcpy(&defaults, given, size);
  return defaults;
}

std::unique_ptr<duskdet_detector> load(const char* cfg, const char* weights, const char* names,
                                       const duskdet_load_options& options) {
  require(cfg && weights, "the paths of the cfg and the weights must not be NULL.");
  require(options.threads >= 0 && options.threads <= kMaxThreads, "threads must be from 0 to ", kMaxThreads,
          ", not ", options.threads, ".");
  require(options.reserved == 0, "the options' `reserved` must be 0.");
  const DeviceChoice device = choose_device(options.device ? options.device : "auto");
  const PrecisionChoice precision =
      choose_precision(options.precision ? options.precision : "auto", device.gpu);
  require(precision.precision != Precision::kInt8,
          "the C library reads no calibration files, so it has no int8. Use fp32, fp16 or bf16.");
  const auto model = std::make_shared<const darknet::Model>(darknet::parse_model(c::read_text(cfg), cfg));
  if (model->heads.empty()) {
    throw CfgError(
        text(cfg, " has no [yolo], [Gaussian_yolo], [region] or [detection] layer, so it finds no boxes."));
  }

  auto detector = std::make_unique<duskdet_detector>();
  detector->size = {options.width ? options.width : model->input.w,
                    options.height ? options.height : model->input.h};
  darknet::layer_shapes(*model, detector->size);  // Throws unless the layers join.
  detector->letterbox = options.letterbox < 0 ? model->letterbox : options.letterbox != 0;
  detector->device = device.gpu < 0 ? "cpu" : text("cuda:", device.gpu);
  const int classes = darknet::class_count(*model);
  if (names) detector->names = c::read_names(names, classes);
  for (int id = 0; !names && id < classes; ++id) detector->names.push_back(text(id));
  detector->warnings.assign(model->warnings.begin(), model->warnings.end());
  if (const auto doubt = darknet::doubt_about_weights(path_of(weights))) detector->warnings.push_back(*doubt);
  if (!device.warning.empty()) detector->warnings.push_back(device.warning);

  const BackendOptions backend{device.gpu,        precision.precision,
                               options.threads,   forced_kernels(device.gpu),
                               options.tune != 0, path_of(options.cache_folder ? options.cache_folder : "")};
  detector->engine = std::make_unique<Engine>(model, load_for_inference(*model, path_of(weights)), backend,
                                              precision.on_overflow);
  return detector;
}

Image checked_image(const duskdet_image& image, std::size_t index, const Engine& engine) {
  const auto refuse = [&](const auto&... cause) { return ImageError(text("image ", index, cause...)); };
  const int channels = engine.model().input.c;
  const std::int64_t row = std::int64_t{image.width} * channels;
  const Size size{image.width, image.height};
  if (!image.pixels || std::min(image.width, image.height) < 1) throw refuse(" is empty. Was it read?");
  if (image.channels != channels)
    throw refuse(" has ", image.channels, " channels, but the network takes ", channels, ". Convert it.");
  if (row > std::numeric_limits<int>::max()) throw refuse(" is too wide: ", size, ".");
  if (image.stride != 0 && image.stride < row && image.stride > -row)
    throw refuse(" has a stride of ", image.stride, ", but its rows take ", row,
                 " bytes. Give the stride in bytes.");
  const std::ptrdiff_t stride = image.stride != 0 ? image.stride : row;
  if (image.memory == DUSKDET_HOST_MEMORY)
    return {static_cast<const std::uint8_t*>(image.pixels), size, stride};
  if (image.memory != DUSKDET_GPU_MEMORY)
    throw refuse("'s memory must be DUSKDET_HOST_MEMORY or DUSKDET_GPU_MEMORY.");
  if (engine.gpu() < 0)
    throw refuse(
        " is on a GPU, but the detector is on the CPU. Copy it over, or load with the device \"cuda\".");
  return {DevicePointer<const std::uint8_t>::at(reinterpret_cast<std::uintptr_t>(image.pixels)), size,
          stride};
}

std::unique_ptr<duskdet_results> detect(duskdet_detector* detector, const duskdet_image* given,
                                        std::size_t count, const duskdet_detect_options& options) {
  require(detector && (given || count == 0), "the detector and the images must not be NULL.");
  require(options.threshold >= 0 && options.threshold <= 1, "threshold must be from 0 to 1, not ",
          options.threshold, ".");
  require(options.nms >= 0 && options.nms <= 1, "nms must be from 0 to 1, not ", options.nms, ".");
  require(options.channel_order == DUSKDET_BGR || options.channel_order == DUSKDET_RGB,
          "channel_order must be DUSKDET_BGR or DUSKDET_RGB.");
  Engine& engine = *detector->engine;
  std::vector<Image> images;
  for (std::size_t i = 0; i < count; ++i) images.push_back(checked_image(given[i], i, engine));

  const std::vector<Detections> found = engine.detect_images(
      {images, detector->letterbox, options.channel_order == DUSKDET_BGR}, detector->size,
      {.threshold = options.threshold,
       .nms_threshold = options.nms,
       .nms = engine.model().nms,
       .nms_across_classes = options.nms_across_classes != 0});
  if (const std::optional<std::string> overflow = engine.take_overflow()) {
    const std::lock_guard lock(detector->warnings_mutex);
    detector->warnings.push_back(
        text("the model overflows 16 bits, so it now runs in fp32, which is slower. (", *overflow, ")"));
  }

  auto results = std::make_unique<duskdet_results>();
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<duskdet_box>& boxes = results->images.emplace_back();
    for (const Detection& one : found[i]) {
      const auto [left, top, right, bottom] =
          corners_of(one.box, static_cast<float>(given[i].width), static_cast<float>(given[i].height), true);
      boxes.push_back({left, top, right, bottom, one.score, one.class_id});
    }
  }
  return results;
}

}  // namespace

const char* duskdet_last_error() { return last_error; }

const duskdet_build* duskdet_build_info() {
  static const GpuBuild gpu = gpu_build();
  static const duskdet_build build{DUSKDET_VERSION, gpu.cuda_version.c_str(), gpu.cudnn_version.c_str()};
  return &build;
}

duskdet_status duskdet_detector_load(const char* cfg, const char* weights, const char* names,
                                     const duskdet_load_options* options, duskdet_detector** detector) {
  return deliver(detector, [&] {
    return load(cfg, weights, names, complete(options, duskdet_load_options DUSKDET_LOAD_OPTIONS_INIT));
  });
}

void duskdet_detector_free(duskdet_detector* detector) { delete detector; }

int32_t duskdet_detector_class_count(const duskdet_detector* detector) {
  return detector ? static_cast<int32_t>(detector->names.size()) : 0;
}

const char* duskdet_detector_class_name(const duskdet_detector* detector, int32_t class_id) {
  return class_id >= 0 && class_id < duskdet_detector_class_count(detector)
             ? detector->names[class_id].c_str()
             : nullptr;
}

int32_t duskdet_detector_width(const duskdet_detector* detector) {
  return detector ? detector->size.width : 0;
}

int32_t duskdet_detector_height(const duskdet_detector* detector) {
  return detector ? detector->size.height : 0;
}

int32_t duskdet_detector_channels(const duskdet_detector* detector) {
  return detector ? detector->engine->model().input.c : 0;
}

const char* duskdet_detector_device(const duskdet_detector* detector) {
  return detector ? detector->device.c_str() : nullptr;
}

const char* duskdet_detector_precision(const duskdet_detector* detector) {
  return detector ? name_of(detector->engine->precision()).data() : nullptr;
}

void* duskdet_detector_cuda_stream(const duskdet_detector* detector) {
  return detector ? reinterpret_cast<void*>(detector->engine->input_stream()) : nullptr;
}

const char* duskdet_detector_next_warning(duskdet_detector* detector) {
  if (!detector) return nullptr;
  const std::lock_guard lock(detector->warnings_mutex);
  return detector->warnings_given < detector->warnings.size()
             ? detector->warnings[detector->warnings_given++].c_str()
             : nullptr;
}

duskdet_status duskdet_detect(duskdet_detector* detector, const duskdet_image* images, size_t count,
                              const duskdet_detect_options* options, duskdet_results** results) {
  return deliver(results, [&] {
    return detect(detector, images, count,
                  complete(options, duskdet_detect_options DUSKDET_DETECT_OPTIONS_INIT));
  });
}

size_t duskdet_results_count(const duskdet_results* results, size_t image) {
  return results && image < results->images.size() ? results->images[image].size() : 0;
}

const duskdet_box* duskdet_results_boxes(const duskdet_results* results, size_t image) {
  return duskdet_results_count(results, image) > 0 ? results->images[image].data() : nullptr;
}

void duskdet_results_free(duskdet_results* results) { delete results; }
