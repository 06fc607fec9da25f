#pragma once

#include "cpu/program/workspace.h"
#include "cpu/value_view.h"
#include "graph/ops.h"

namespace duskdet::cpu {

// Runs a Copy, an Upsample or a max pool between narrow values of one type.
void select_narrow(const Op& op, const ValueView& input, const ValueView& output, Workspace& workspace);

}  // namespace duskdet::cpu
