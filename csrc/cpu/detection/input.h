// Getting tensors and images into and out of the channels-last form that kernels use.
#pragma once

#include <span>

#include "core/tensor.h"
#include "core/thread_pool.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

void import_planar(std::span<const float> nchw, HostView<float> target, ThreadPool& pool);
void export_planar(HostView<const float> source, std::span<float> nchw, ThreadPool& pool);

// Darknet's resize or letterbox of each image, to RGB values in [0, 1].
void resize_images(const ImageBatch& batch, HostView<float> target, ThreadPool& pool);

}  // namespace duskdet::cpu
