// The conversions of input.h, on tuned kernels.
#pragma once

#include <span>

#include "core/tensor.h"
#include "cpu/program/workspace.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

void import_planar(std::span<const float> nchw, HostView<float> target, Workspace& workspace);
void export_planar(HostView<const float> source, std::span<float> nchw, Workspace& workspace);
void resize_images(const ImageBatch& batch, HostView<float> target, Workspace& workspace);

}  // namespace duskdet::cpu
