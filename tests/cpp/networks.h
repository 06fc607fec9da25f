// Writing small networks, and running them.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "core/errors.h"
#include "engine/engine.h"

namespace duskdet::testing {

using Tensors = std::vector<std::vector<float>>;

inline Tensors forward(const darknet::Model& model, Backend& backend, Shape input, std::span<const float> x,
                       std::span<const int> layers) {
  const std::vector<ValueId> values = values_of_layers(model, layers);
  const std::vector<Shape> shapes = model.shapes(input);
  Tensors outputs;
  for (const ValueId value : values) outputs.emplace_back(shapes[value].values());
  const std::vector<std::span<float>> spans(outputs.begin(), outputs.end());
  const auto program = backend.compile(input, values);
  // Nothing may be left over from an earlier run.
  program->forward(std::vector<float>(x.size(), NAN), spans);
  program->forward(x, spans);
  return outputs;
}

inline std::string net(int width, int height, int channels) {
  return text("[net]\nwidth=", width, "\nheight=", height, "\nchannels=", channels, "\n");
}

inline std::string layer(int filters, int size, int stride = 1, std::string_view activation = "leaky",
                         int groups = 1) {
  return text("[convolutional]\nfilters=", filters, "\nsize=", size, "\nstride=", stride, "\ngroups=", groups,
              "\npad=1\nactivation=", activation, "\n");
}

}  // namespace duskdet::testing
