// Tuned convolutions. Their views have pixel strides and channel offsets that are multiples of the kernels'
// `lanes`, and they may write the channels of the output up to the next multiple.
#pragma once

#include "core/tensor.h"
#include "cpu/convolution/filters.h"
#include "cpu/program/workspace.h"

namespace duskdet::cpu {

// A Convolution with its packed weights and, if it has one, its residual.
struct PackedConvolution {
  Window window;
  PackedFilters filters;
  Epilogue epilogue;

  // The epilogue of the part of the output that starts at this pixel and channel.
  Epilogue epilogue_at(std::int64_t pixel, int channel = 0) const {
    Epilogue part = epilogue;
    if (part.residual.data) part.residual.data += pixel * part.residual.stride + channel;
    return part;
  }
};

// Whether each output pixel reads just the input pixel in its own place.
inline bool is_pointwise(const Window& window) { return window == Window{}; }

// An odd number of cache lines, so that addresses this far apart fall into different cache sets.
inline std::ptrdiff_t spread(std::ptrdiff_t floats) {
  return (ceil_div<std::ptrdiff_t>(floats, kLineFloats) | 1) * kLineFloats;
}

// Runs any layout, in the way that suits these shapes.
void convolve(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
              Workspace& workspace);

// For the direct layout: one matrix product over all pixels. The input may have any stride.
void convolve_direct(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                     Workspace& workspace);

}  // namespace duskdet::cpu
