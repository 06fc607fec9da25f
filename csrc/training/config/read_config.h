// The training keys of a cfg. Inference never reads them, so a fault in one troubles only training.
#pragma once

#include "darknet/model.h"
#include "training/config/config.h"

namespace duskdet::darknet {

// Whether `assignment=aligned` can train this kind of head.
inline bool has_aligned_loss(const Head& head) { return head.layout.is<YoloHead>(); }

TrainingConfig read_training_config(const Model& model);

}  // namespace duskdet::darknet
