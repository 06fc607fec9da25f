#pragma once

#include "core/tensor.h"
#include "cpu/program/workspace.h"
#include "graph/ops.h"

namespace duskdet::cpu {

// Adds a convolution's weight gradients, in the order of Convolution::weights. The views may have any
// strides. The order of the sums depends on the shapes alone, so the number of threads does not change a bit
// of the result.
void add_weight_gradient(const Convolution& op, HostView<const float> input, HostView<const float> gradient,
                         float* weight_gradients, Buffer& partial_sums, Workspace& workspace);

}  // namespace duskdet::cpu
