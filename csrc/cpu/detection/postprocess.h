// Decoding and non-maximum suppression on the CPU.
#pragma once

#include <span>
#include <vector>

#include "core/tensor.h"
#include "core/thread_pool.h"
#include "runtime/backend.h"

namespace duskdet::cpu {

// The detections in each image of the heads' inputs. `input` is the shape of the network's.
std::vector<Detections> postprocess(std::span<const Head> heads,
                                    std::span<const HostView<const float>> tensors,
                                    const NetworkInput& source, Shape input, const DecodeOptions& options,
                                    ThreadPool& pool);

}  // namespace duskdet::cpu
