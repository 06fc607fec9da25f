#include "detection/postprocessor.h"

#include <algorithm>
#include <utility>

#include "math/decode.h"
#include "runtime/geometry.h"

namespace duskdet::cuda {
namespace {

constexpr int kFirstCapacity = 2048;

}  // namespace

Postprocessor::Postprocessor(const Context& context, Shape input, std::span<const Head> heads,
                             std::span<const Tensor> inputs)
    : context_(context), input_(input), wanted_capacity_(kFirstCapacity) {
  std::vector<Anchor> anchors;
  int classes = 1;
  for (const Head& head : heads) {
    for (const int index : head.mask) anchors.push_back(head.anchors[index]);
    classes = std::max(classes, head.layout.classes);
  }
  anchors_ = DeviceBuffer(context, anchors.size() * sizeof(Anchor));
  auto next_anchors = anchors_.in<Anchor>(context);
  upload(context, anchors, next_anchors);
  int slots = 0;
  for (std::size_t i = 0; i < heads.size(); ++i) {
    heads_.push_back({heads[i].layout, inputs[i], next_anchors, slots});
    next_anchors = next_anchors + std::ssize(heads[i].mask);
    slots += slots_per_image(heads[i].layout, inputs[i].shape);
  }

  const std::size_t images = input.n, segments = images * classes;
  host_request_ = PinnedBuffer(context, sizeof(DetectionSettings) + images * sizeof(ImageJob));
  device_request_ = DeviceBuffer(context, host_request_.bytes() + segments * sizeof(int));
  response_ = PinnedBuffer(context, segments * sizeof(Segment) + images * sizeof(int));
  request_.settings = device_request_.in<DetectionSettings>(context);
  request_.images = (request_.settings + 1).as<ImageJob>();
  request_.class_counts = (request_.images + input.n).as<int>();
  request_.classes = classes;
  request_.segments = response_.in<Segment>(context);
  request_.needed = (request_.segments + segments).as<int>();
}

Launch Postprocessor::fetch() const {
  const auto words = [](const auto& buffer) { return static_cast<int>(buffer.bytes() / sizeof(int)); };
  return fetch_request(host_request_.in<const int>(context_), words(host_request_),
                       device_request_.in<int>(context_), words(device_request_));
}

// If the memory is not to be had, the next call starts again from short lists.
void Postprocessor::grow_lists() {
  if (capacity_ >= wanted_capacity_) return;
  const int capacity = std::exchange(wanted_capacity_, kFirstCapacity);
  const std::size_t bytes = sizeof(Detection) * input_.n * capacity;
  capacity_ = 0;
  reserve(context_, lists_, 2 * bytes + kGridWordsPerBox * sizeof(int) * input_.n * capacity);
  reserve(context_, results_, bytes);
  capacity_ = capacity;
}

void Postprocessor::submit(const NetworkInput& source, const DecodeOptions& options,
                           ImageUploader& uploader) {
  grow_lists();
  std::ranges::fill(host_request_.host(), std::byte{});
  std::ranges::fill(response_.host(), std::byte{});
  const auto* batch = std::get_if<ImageBatch>(&source);
  const auto candidates = lists_.in<Detection>(context_);
  DetectionSettings* settings = host_request_.host<DetectionSettings>().data();
  *settings = {options,
               batch && batch->bgr,
               capacity_,
               candidates,
               candidates + std::int64_t{input_.n} * capacity_,
               (candidates + 2 * std::int64_t{input_.n} * capacity_).as<int>(),
               results_.in<Detection>(context_)};
  const std::span jobs(reinterpret_cast<ImageJob*>(settings + 1), input_.n);
  for (int i = 0; i < input_.n; ++i) {
    jobs[i].size = batch ? batch->images[i].size : input_.size();
    jobs[i].fitted = fit_image(jobs[i].size, input_.size(), batch && batch->letterbox);
    jobs[i].nms_aspect = geometry_of(source, i, input_.size(), options).nms_aspect;
  }
  if (batch) uploader.upload(*batch, input_.c, jobs);
}

std::optional<std::vector<Detections>> Postprocessor::collect() {
  const auto segments = response_.host<const Segment>().first(std::size_t{1} * input_.n * request_.classes);
  const int needed = std::ranges::max(response_.host<const int>().last(input_.n));
  if (needed > 0) {
    wanted_capacity_ = needed + needed / 4;
    return std::nullopt;
  }
  std::vector<Detections> found(input_.n);
  for (std::size_t i = 0; i < segments.size(); ++i) {
    if (segments[i].count == 0) continue;
    const std::size_t image = i / request_.classes;
    const auto boxes =
        results_.host<const Detection>().subspan(image * capacity_ + segments[i].begin, segments[i].count);
    found[image].insert(found[image].end(), boxes.begin(), boxes.end());
  }
  return found;
}

}  // namespace duskdet::cuda
