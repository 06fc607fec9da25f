#include "core/os/process.h"

#include <windows.h>

#include <iterator>

namespace duskdet {

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

std::string host_name() {
  char name[256] = {};
  DWORD size = std::size(name);
  GetComputerNameA(name, &size);
  return name;
}

// Windows has no fork.
int fork_generation() { return 0; }
ForkSafeMutex::ForkSafeMutex() = default;
ForkSafeMutex::~ForkSafeMutex() = default;

}  // namespace duskdet
