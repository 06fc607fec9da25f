// Darknet's weights files: a short header, then bare float32 arrays whose meaning only the cfg gives.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "darknet/model.h"

namespace duskdet::darknet {

struct Weights {
  ParameterValues values;  // What the file did not hold has its neutral_values.
  std::int64_t seen = 0;   // Training images so far.
  int layers = 0;          // How many leading layers were read.
};

// For detection: the file must hold exactly what the cfg describes.
Weights read_weights(const Model& model, const std::filesystem::path& path);

// To start training, or to cut a backbone. The file may also end between two layers, or be for another number
// of classes, in which case it is read up to the first layer that differs.
Weights read_leading_weights(const Model& model, const std::filesystem::path& path);

// A warning if the file ends in a long run of zeros, as does a download that was given its full length and
// then broke off. It is no error, since weights that were made by hand may end so too.
std::optional<std::string> doubt_about_weights(const std::filesystem::path& path);

// The bytes that start every file that we write, which is of version 0.2.5.
std::string weights_header(std::int64_t seen);

// Writes the first `weights.layers` layers. The file appears whole or not at all.
void write_weights(const Model& model, const Weights& weights, const std::filesystem::path& path);

}  // namespace duskdet::darknet
