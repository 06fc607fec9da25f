// Reading many small files with one release of the GIL. In Python each system call hands it over, and with
// many decoding threads those hand-overs cost more than the reading.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "bindings/bindings.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

std::optional<std::string> read_whole(const std::string& path, std::uintmax_t max_bytes) {
  // Only a regular file has a size, so a pipe is never opened.
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(path, failure);
  if (failure || size > max_bytes || path.find('\0') != std::string::npos) return std::nullopt;
  std::string content(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(content.data(), std::ssize(content))) return std::nullopt;
  return content;
}

py::list read_files(const std::vector<std::string>& paths, std::uintmax_t max_bytes) {
  std::vector<std::optional<std::string>> contents;
  {
    const py::gil_scoped_release released;
    for (const std::string& path : paths) contents.push_back(read_whole(path, max_bytes));
  }
  py::list results;
  for (const auto& content : contents) results.append(content ? py::object(py::bytes(*content)) : py::none());
  return results;
}

}  // namespace

void bind_files(py::module_& module) { module.def("read_files", read_files, "paths"_a, "max_bytes"_a); }

}  // namespace duskdet::bindings
