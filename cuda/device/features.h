#pragma once

#include "device/context.h"

namespace duskdet::cuda {

// What the code that a card really runs can do. That is less than the card offers if the build has only an
// older architecture's code for it.
struct Features {
  bool bfloat = false;        // bf16 on tensor cores.
  bool async_copies = false;  // cp.async.
  bool warpgroups = false;    // wgmma, the tensor memory accelerator and clusters.
};

Features probe_features(const Context& context);

}  // namespace duskdet::cuda
