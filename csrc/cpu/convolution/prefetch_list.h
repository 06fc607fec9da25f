#pragma once

#include <cstddef>
#include <vector>

#include "cpu/kernels.h"

namespace duskdet::cpu {

// The cache lines that a thread will need next. They are dealt out among the matrix products that it computes
// meanwhile, so that memory and arithmetic work at the same time.
class alignas(128) PrefetchList {
 public:
  void clear() { lines_.clear(); }

  void add(const float* data, std::ptrdiff_t floats) {
    add({data, kLineFloats}, ceil_div<std::ptrdiff_t>(floats, kLineFloats), 1);
  }

  void add(Rows<const float> rows, std::ptrdiff_t count, int floats) {
    if (rows.stride < kLineFloats) return add(rows.data, count * rows.stride);
    const std::size_t old_size = lines_.size();
    lines_.resize(old_size + count * ceil_div(floats, kLineFloats));
    Line* line = lines_.data() + old_size;
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      for (int c = 0; c < floats; c += kLineFloats) line++->address = rows.data + i * rows.stride + c;
    }
  }

  Prefetch all() const { return {lines_.data(), static_cast<int>(lines_.size())}; }

  // After this, that many calls of `next` hand out all the lines.
  void split_into(std::size_t shares) {
    dealt_ = 0;
    share_ = ceil_div(lines_.size(), shares);
  }

  Prefetch next() {
    const std::size_t first = dealt_;
    dealt_ = first + share_ < lines_.size() ? first + share_ : lines_.size();
    return {lines_.data() + first, static_cast<int>(dealt_ - first)};
  }

 private:
  using Line = Prefetch::Line;

  std::vector<Line> lines_;
  std::size_t dealt_ = 0, share_ = 0;
};

}  // namespace duskdet::cpu
