// Decoded training images where a device can read them: copied to a GPU, and borrowed by a CPU.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "training/device.h"

namespace duskdet::training {

// Packed 8-bit pixels in host memory, with as many channels as the network takes.
struct HostImage {
  std::span<const std::uint8_t> pixels;
  Size size;
  std::shared_ptr<const void> owner;  // Of the pixels, which must not change while it lives.
};

using HostImages = std::map<int, HostImage>;  // By their numbers in the training set.

class ImageCache {
 public:
  ImageCache(Device& device, std::size_t budget_bytes) : device_(device), budget_(budget_bytes) {}

  std::size_t borrowed_bytes() const { return device_.can_borrow() ? held_ : 0; }
  bool is_cached(int index) const { return cached_.contains(index); }

  // False if there is no room. Nothing is evicted: images are drawn uniformly, so none is worth more than
  // another.
  bool cache(int index, const HostImage& image);

  // Holds those of `images` that are not cached, until the next call.
  void stage(const HostImages& images);

  // Throws unless the image is cached or staged.
  const DeviceImage& find(int index) const;

 private:
  DeviceImage upload(const HostImage& image, Address target);
  DeviceImage borrow(const HostImage& image) const;

  Device& device_;
  std::size_t budget_, held_ = 0, block_used_ = 0;
  std::vector<Memory> blocks_;
  Memory staging_;
  std::vector<std::shared_ptr<const void>> borrowed_;
  HostImages borrowed_while_staged_;
  std::unordered_map<int, DeviceImage> cached_, staged_;
};

}  // namespace duskdet::training
