#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "device/context.h"

namespace duskdet::cuda {

// What tuning has found, on disk: a file for each key, in a folder for each card, driver and version of ours.
// It only ever saves time, so a file that is damaged, missing or cannot be written is passed over in silence.
class ChoiceCache {
 public:
  // With an empty `root`, nothing is read or stored.
  ChoiceCache(const std::filesystem::path& root, const DeviceProperties& device);

  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& value) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace duskdet::cuda
