// Which convolutions gain from narrow values.
#pragma once

#include <vector>

#include "runtime/backend.h"

namespace duskdet::cpu {

// Turns the quantised convolutions that the tuned kernels run faster in float back into plain ones.
// Without a dot product of bytes, that is all of them.
void keep_float_where_faster(FoldedModel& model, bool has_dot_product);

// Those that AMX runs best as narrow convolutions in bf16. The others keep their maps in float.
std::vector<const Convolution*> choose_bf16_on_tiles(const Graph& graph);

// The type in which one of those multiplies.
ElementType choose_float_type(const Convolution& op, const ParameterValues& values);

}  // namespace duskdet::cpu
