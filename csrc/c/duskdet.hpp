// duskdet.h for C++11 and later: a detector that frees itself, and exceptions for error codes.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "duskdet.h"

namespace duskdet {

class Error : public std::runtime_error {
 public:
  explicit Error(duskdet_status code) : std::runtime_error(duskdet_last_error()), code_(code) {}
  duskdet_status code() const noexcept { return code_; }

 private:
  duskdet_status code_;
};

struct LoadOptions : duskdet_load_options {
  LoadOptions() : duskdet_load_options(DUSKDET_LOAD_OPTIONS_INIT) {}
};

struct DetectOptions : duskdet_detect_options {
  DetectOptions() : duskdet_detect_options(DUSKDET_DETECT_OPTIONS_INIT) {}
};

using Image = duskdet_image;
using Box = duskdet_box;

class Detector {
 public:
  // With empty `names`, classes are named by their numbers.
  Detector(const std::string& cfg, const std::string& weights, const std::string& names = "",
           const LoadOptions& options = LoadOptions())
      : handle_(nullptr, duskdet_detector_free) {
    duskdet_detector* loaded = nullptr;
    check(duskdet_detector_load(cfg.c_str(), weights.c_str(), names.empty() ? nullptr : names.c_str(),
                                &options, &loaded));
    handle_.reset(loaded);
  }

  std::vector<Box> detect(const Image& image, const DetectOptions& options = DetectOptions()) const {
    return std::move(detect_batch({image}, options)[0]);
  }

  std::vector<std::vector<Box>> detect_batch(const std::vector<Image>& images,
                                             const DetectOptions& options = DetectOptions()) const {
    duskdet_results* results = nullptr;
    check(duskdet_detect(get(), images.data(), images.size(), &options, &results));
    const std::unique_ptr<duskdet_results, void (*)(duskdet_results*)> owner(results, duskdet_results_free);
    std::vector<std::vector<Box>> found;
    for (std::size_t i = 0; i < images.size(); ++i) {
      const Box* const boxes = duskdet_results_boxes(results, i);
      found.emplace_back(boxes, boxes + duskdet_results_count(results, i));
    }
    return found;
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (int id = 0; id < duskdet_detector_class_count(get()); ++id)
      all.emplace_back(duskdet_detector_class_name(get(), id));
    return all;
  }

  // Those that no earlier call has given.
  std::vector<std::string> take_warnings() {
    std::vector<std::string> all;
    while (const char* const warning = duskdet_detector_next_warning(get())) all.emplace_back(warning);
    return all;
  }

  // For the other functions of duskdet.h.
  duskdet_detector* get() const noexcept { return handle_.get(); }

 private:
  static void check(duskdet_status status) {
    if (status != DUSKDET_OK) throw Error(status);
  }

  std::unique_ptr<duskdet_detector, void (*)(duskdet_detector*)> handle_;
};

}  // namespace duskdet
