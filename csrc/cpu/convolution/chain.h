// Runs consecutive layers row by row, so that the maps between them never leave the cache.
//
// Each layer reads from a ring of as many rows as its window is high. Asking for a row of the last layer
// pulls the missing rows through the layers before it. This one mechanism fuses expand + depthwise + project
// blocks, a first layer with its successors, and a pool with its producer.
#pragma once

#include <variant>
#include <vector>

#include "cpu/convolution/convolution.h"

namespace duskdet::cpu {

// Whether a convolution can be a link of a chain, and whether it is best run as one even when alone.
bool suits_chain(const FilterLayout& layout, Shape output);
bool prefers_chain(const Window& window, const FilterLayout& layout, Shape output);

class Chain {
 public:
  struct Link {
    std::variant<PackedConvolution, Pool> op;  // A pool takes the maximum.
    Shape output;
  };

  // The input may have any stride if the first link is a convolution with the direct layout.
  Chain(std::vector<Link> links, HostView<const float> input, HostView<float> output, Workspace& workspace);

  void run();

 private:
  // The rows that a link reads, padded on both sides. A row of zeros follows the last slot.
  struct Ring {
    Shape shape;
    Window window;
    bool bf16 = false;  // Its rows hold pairs.
    int slots = 0;      // None if the link reads the chain's input where it lies.
    int pixel_stride = 0, pad_before = 0, pad_after = 0;
    std::ptrdiff_t offset = 0, row_floats = 0;  // In a thread's scratch.
    std::ptrdiff_t staging_offset = 0;          // Of a row that is yet to be rounded to bf16.
    int first_tag = 0, first_offset = 0;        // In a Worker's arrays.
  };

  struct alignas(128) Worker {
    bool started = false;
    float* scratch = nullptr;
    PrefetchList* ahead = nullptr;
    std::vector<std::int64_t> tags;       // The row that each slot holds.
    std::vector<std::ptrdiff_t> offsets;  // For kernels' arguments.
  };

  void start(Worker& worker, float* scratch) const;
  void prefetch_row(std::int64_t row, PrefetchList& ahead) const;
  std::ptrdiff_t fetch_row(Worker& worker, std::size_t link, int image, int y) const;
  void fill_slot(Worker& worker, std::size_t link, int image, int y, Rows<float> slot) const;
  void compute_row(Worker& worker, std::size_t link, int image, int y, Rows<float> target) const;

  std::vector<Link> links_;
  std::vector<Ring> rings_;
  HostView<const float> input_;
  HostView<float> output_;
  Workspace& workspace_;
  std::ptrdiff_t spare_offset_ = 0, scratch_floats_ = 0;
  int input_step_ = 1, products_ = 0;  // Rows of the input, and matrix products, for each row of the output.
  std::vector<Worker> workers_;
};

}  // namespace duskdet::cpu
