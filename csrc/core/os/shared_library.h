// NVIDIA's optional libraries are opened at run time, so that the package imports without them.
#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace duskdet {

// Stays loaded for the life of the process: these libraries do not survive being unloaded.
class SharedLibrary {
 public:
  // Takes the copy that the process has loaded already, else the first in `folders`, else the system's.
  // Throws a DeviceError that ends with `remedy`.
  SharedLibrary(const std::string& file, std::span<const std::filesystem::path> folders, std::string remedy);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  std::filesystem::path path() const;

 private:
  void* symbol(const char* name) const;

  std::string remedy_;
  void* handle_ = nullptr;
};

}  // namespace duskdet
