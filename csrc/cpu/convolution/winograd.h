// 3x3 convolution with fewer products than the direct way takes.
#pragma once

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/winograd_scheme.h"

namespace duskdet::cpu {

// The fastest scheme for a convolution with a Winograd layout.
WinogradScheme choose_winograd(const FilterLayout& layout, const Window& window, Size output);

// With `pool`, the output is the maximum of each 2x2 block of the convolution's, whose sides must be even.
void convolve_winograd(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
                       bool pool, Workspace& workspace);

}  // namespace duskdet::cpu
