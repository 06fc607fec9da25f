// Tuned versions of the ops that only move or combine values.
#pragma once

#include "cpu/program/workspace.h"
#include "cpu/reference/ops.h"

namespace duskdet::cpu {

// Runs any op but a Convolution. Those that are too rare to tune go to their reference kernels.
void run_op(const Op& op, const Operands& operands, Workspace& workspace);

}  // namespace duskdet::cpu
