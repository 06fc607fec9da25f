#pragma once

#include "cpu/training/partial_sums.h"

namespace duskdet::cpu {

// Adds in the order of Convolution::weights. The order of the sums depends on the shapes alone, so the number
// of threads does not change a bit of the result.
void add_weight_gradient(const WeightGradientTask& task, float* weight_gradients);

}  // namespace duskdet::cpu
