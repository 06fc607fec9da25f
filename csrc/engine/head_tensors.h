// Every slot of a head, for the formats that hold them all: OpenCV's and darknet.py's. A program decodes only
// the slots that pass a threshold. `input` is the NCHW tensor that feeds the head.
#pragma once

#include <span>

#include "graph/graph.h"

namespace duskdet {

// The slots of one image. Throws unless a tensor of this shape can feed the head.
int count_slots(const Head& head, Shape shape);

// Fills `rows`, [image][slot][5 + classes]: the box in fractions of the network's input, objectness, and each
// class's score where it is above `threshold`, else 0.
void decode_every_slot(const Head& head, std::span<const float> input, Shape shape, Size network,
                       float threshold, std::span<float> rows);

// The head's own output tensor, in the shape and order of its input.
void activate_head(const Head& head, std::span<const float> input, Shape shape, std::span<float> output);

}  // namespace duskdet
