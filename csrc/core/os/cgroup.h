// The limits that a container or a scheduler's job puts on this process, through Linux's control groups.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace duskdet {

struct CgroupLimits {
  std::optional<std::int64_t> processors;  // The quota of time, rounded up to whole processors.
  std::optional<std::int64_t> memory_bytes;
};

// The lowest limits of this process's group and of those above it, in versions 1 and 2: Slurm and systemd set
// them some levels up. `root` holds proc/ and sys/.
CgroupLimits cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace duskdet
