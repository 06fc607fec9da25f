#include "training/sampling/image_cache.h"

#include <algorithm>
#include <array>

#include "core/errors.h"

namespace duskdet::training {
namespace {

Colour mean_colour(const HostImage& image) {
  // Runs of a length that every channel count divides, summed side by side, make a loop that is vectorised.
  constexpr std::size_t kRun = 48;
  std::array<std::uint64_t, kRun> sums{};
  const std::size_t bytes = image.pixels.size(), whole = bytes / kRun * kRun;
  for (std::size_t start = 0; start < whole; start += kRun) {
    for (std::size_t i = 0; i < kRun; ++i) sums[i] += image.pixels[start + i];
  }
  for (std::size_t i = whole; i < bytes; ++i) sums[i - whole] += image.pixels[i];
  const std::size_t pixels = std::size_t{1} * image.size.width * image.size.height;
  Colour mean;
  for (std::size_t i = 0; i < kRun; ++i) {
    mean.levels[i % (bytes / pixels)] += static_cast<float>(sums[i]) / static_cast<float>(pixels);
  }
  return mean;
}

}  // namespace

DeviceImage ImageCache::upload(const HostImage& image, Address target) {
  device_.upload(std::as_bytes(image.pixels), target);
  return {target.for_kernel(), image.size, mean_colour(image)};
}

DeviceImage ImageCache::borrow(const HostImage& image) const {
  return {device_.borrow(std::as_bytes(image.pixels))->for_kernel(), image.size, mean_colour(image)};
}

bool ImageCache::cache(int index, const HostImage& image) {
  constexpr std::size_t kMinBlockBytes = 2 << 20, kMaxBlockBytes = 128 << 20;
  if (is_cached(index)) return true;
  const std::size_t bytes = image.pixels.size();
  if (device_.can_borrow()) {
    if (bytes > budget_ - held_) return false;
    held_ += bytes;
    borrowed_.push_back(image.owner);
    cached_[index] = borrow(image);
    return true;
  }
  if (blocks_.empty() || block_used_ + bytes > blocks_.back().bytes) {
    if (held_ + bytes > budget_) return false;
    const std::size_t ample = std::max(bytes, std::clamp(held_, kMinBlockBytes, kMaxBlockBytes));
    try {
      blocks_.push_back(device_.allocate(std::min(ample, budget_ - held_)));
    } catch (const OutOfMemory&) {
      budget_ = held_;
      return false;
    }
    held_ += blocks_.back().bytes;
    block_used_ = 0;
  }
  cached_[index] = upload(image, blocks_.back().address + block_used_);
  block_used_ += bytes;
  return true;
}

void ImageCache::stage(const HostImages& images) {
  staged_.clear();
  if (device_.can_borrow()) {
    for (const auto& [index, image] : images) {
      if (!is_cached(index)) staged_[index] = borrow(image);
    }
    borrowed_while_staged_ = images;
    return;
  }
  std::size_t bytes = 0;
  for (const auto& [index, image] : images) bytes += is_cached(index) ? 0 : image.pixels.size();
  if (bytes > staging_.bytes) {
    staging_ = {};
    staging_ = device_.allocate(bytes + bytes / 4);
  }
  Address next = staging_.address;
  for (const auto& [index, image] : images) {
    if (is_cached(index)) continue;
    staged_[index] = upload(image, next);
    next = next + image.pixels.size();
  }
}

const DeviceImage& ImageCache::find(int index) const {
  for (const auto* images : {&cached_, &staged_}) {
    if (const auto found = images->find(index); found != images->end()) return found->second;
  }
  throw ArgumentError(
      text("the step needs image ", index, ", which is neither cached nor among those given."));
}

}  // namespace duskdet::training
