#include "core/os/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "core/portable.h"

namespace duskdet {
namespace {

using Path = std::filesystem::path;

// The folder of `group` and each above it, up to `mount`. A container may see only the last.
std::vector<Path> levels(Path mount, const Path& group) {
  std::vector<Path> folders{mount};
  for (const Path& name : group.relative_path()) folders.push_back(mount /= name);
  return folders;
}

// A file that is missing or says "max" gives 0, and version 1 writes -1 for no quota.
std::int64_t number_in(const Path& file) {
  std::int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

void lower(std::optional<std::int64_t>& limit, std::int64_t value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

std::int64_t whole_processors(std::int64_t quota, std::int64_t period) {
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

void apply_version_2(const Path& mount, const Path& group, CgroupLimits& limits) {
  for (const Path& folder : levels(mount, group)) {
    std::int64_t quota = 0, period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    lower(limits.processors, whole_processors(quota, period));
    lower(limits.memory_bytes, number_in(folder / "memory.max"));
  }
}

void apply_version_1(const Path& mount, const std::string& controllers, const Path& group,
                     CgroupLimits& limits) {
  const std::string listed = "," + controllers + ",";
  if (listed.find(",cpu,") != std::string::npos) {
    for (const Path& folder : levels(mount / "cpu", group)) {
      lower(limits.processors, whole_processors(number_in(folder / "cpu.cfs_quota_us"),
                                                number_in(folder / "cpu.cfs_period_us")));
    }
  }
  if (listed.find(",memory,") != std::string::npos) {
    for (const Path& folder : levels(mount / "memory", group))
      lower(limits.memory_bytes, number_in(folder / "memory.limit_in_bytes"));
  }
}

}  // namespace

CgroupLimits cgroup_limits(const Path& root) {
  const Path mount = root / "sys/fs/cgroup";
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "number:controllers:group", with no controllers in version 2.
  for (std::string number, controllers, group; std::getline(memberships, number, ':') &&
                                               std::getline(memberships, controllers, ':') &&
                                               std::getline(memberships, group);) {
    if (controllers.empty()) {
      apply_version_2(mount, group, limits);
    } else {
      apply_version_1(mount, controllers, group, limits);
    }
  }
  return limits;
}

}  // namespace duskdet
