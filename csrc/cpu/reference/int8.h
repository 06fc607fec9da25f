// The plain kernels of int8.
#pragma once

#include "core/thread_pool.h"
#include "cpu/value_view.h"
#include "passes/quantize.h"

namespace duskdet::cpu {

// Each operand may hold floats or bytes.
void convolve_quantized(const Convolution& op, const QuantizedFilters& filters, const TypedOperands& operands,
                        ThreadPool& pool);

// Runs a Copy, an Upsample or a max pool from bytes to bytes of the same type.
void select_bytes(const Op& op, const TypedOperands& operands, ThreadPool& pool);

}  // namespace duskdet::cpu
