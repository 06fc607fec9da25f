#pragma once

#include <memory>

#include "runtime/backend.h"

namespace duskdet::cpu {

// Runs a batch as so many equal slices, one after another, on a program that was compiled for one slice.
std::unique_ptr<Program> repeat_over_slices(std::unique_ptr<Program> program, int slices);

}  // namespace duskdet::cpu
