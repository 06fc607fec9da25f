// The training keys of a cfg. Inference never reads them, so a fault in one troubles only training.
#pragma once

#include "darknet/model.h"
#include "training/config.h"

namespace duskdet::darknet {

TrainingConfig read_training_config(const Model& model);

}  // namespace duskdet::darknet
