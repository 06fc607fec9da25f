#include "core/os/shared_library.h"

#include <dlfcn.h>
#ifdef __linux__
#include <link.h>
#endif

#include <utility>

#include "core/errors.h"

namespace duskdet {

SharedLibrary::SharedLibrary(const std::string& file, std::span<const std::filesystem::path> folders,
                             std::string remedy)
    : remedy_(std::move(remedy)), handle_(dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
  if (handle_) return;
  std::filesystem::path chosen = file;
  for (const std::filesystem::path& folder : folders) {
    if (std::error_code ignored; std::filesystem::exists(folder / file, ignored)) {
      chosen = folder / file;
      break;
    }
  }
  handle_ = dlopen(chosen.c_str(), RTLD_LAZY);
  if (!handle_) throw DeviceError(text("cannot load ", dlerror(), ". ", remedy_));
}

std::filesystem::path SharedLibrary::path() const {
#ifdef __linux__
  if (link_map* map = nullptr; dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) return map->l_name;
#endif
  return {};
}

void* SharedLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (!found) throw DeviceError(text(path().string(), " lacks ", name, ". ", remedy_));
  return found;
}

}  // namespace duskdet
