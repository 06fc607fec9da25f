// From images to a network's input, and from its heads to boxes. All that changes between calls is read from
// a request in device memory, so one CUDA graph serves every image size and threshold.
#pragma once

#include <cstdint>

#include "device/launch.h"
#include "device/pointer.h"
#include "device/properties.h"
#include "math/resize.h"
#include "runtime/backend.h"

namespace duskdet::cuda {

inline constexpr int kGridWordsPerBox = 3;

// Where one class's boxes lie in an image's list.
struct Segment {
  int begin, count;
};

struct DetectionSettings {
  DecodeOptions options;
  bool bgr;
  int capacity;  // Of each image's part of the three lists.
  DevicePointer<Detection> candidates, sorted;
  DevicePointer<int> grids;          // kGridWordsPerBox for each place in a list.
  DevicePointer<Detection> results;  // In host memory.
};

struct ImageJob {
  DevicePointer<const std::uint8_t> pixels;
  std::int64_t row_stride;
  Size size;
  bool paired_rows;  // `pixels` has just the two rows that each row of the fitted image blends.
  FittedImage fitted;
  float nms_aspect;
  int candidates, claimed;  // Counters, which start at 0.
};

struct DetectionRequest {
  DevicePointer<const DetectionSettings> settings;
  DevicePointer<ImageJob> images;
  DevicePointer<int> class_counts;  // [image][class], starting at 0.
  int classes;

  // In host memory, and zero beforehand.
  DevicePointer<Segment> segments;  // [image][class]
  DevicePointer<int> needed;        // [image]: the count of candidates, if that is above the capacity.
};

struct HeadJob {
  HeadLayout layout;
  Tensor input;
  DevicePointer<const Anchor> anchors;  // By slot.
  int first_slot;
};

// Copies `words` from the host's memory, and fills the rest of `target` with zeros. As a graph's first
// kernel, that is quicker than a copy before the graph.
Launch fetch_request(DevicePointer<const int> source, int words, DevicePointer<int> target, int all_words);
Launch resize_images(const DetectionRequest& request, const Tensor& target);
Launch decode_head(const DetectionRequest& request, const HeadJob& head, Size network,
                   const DeviceProperties& device);
Launch non_max_suppression(const DetectionRequest& request, int images);

}  // namespace duskdet::cuda
