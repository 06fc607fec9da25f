// Reading, recognising and writing files.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "bindings/bindings.h"
#include "core/file_kind.h"
#include "core/os/atomic_file.h"
#include "core/paths.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

std::optional<std::string> read_whole(const std::string& path, std::uintmax_t max_bytes) {
  // Only a regular file has a size, so a pipe is never opened.
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(path_of(path), failure);
  if (failure || size > max_bytes || path.find('\0') != std::string::npos) return std::nullopt;
  std::string content(size, '\0');
  if (!std::ifstream(path_of(path), std::ios::binary).read(content.data(), std::ssize(content)))
    return std::nullopt;
  return content;
}

// Many small files with one release of the GIL. In Python each system call hands it over, and with many
// decoding threads those hand-overs cost more than the reading.
py::list read_files(const std::vector<std::string>& paths, std::uintmax_t max_bytes) {
  std::vector<std::optional<std::string>> contents;
  {
    const WithoutGil released;
    for (const std::string& path : paths) contents.push_back(read_whole(path, max_bytes));
  }
  py::list results;
  for (const auto& content : contents) results.append(content ? py::object(py::bytes(*content)) : py::none());
  return results;
}

}  // namespace

void bind_files(py::module_& module) {
  module.def("read_files", read_files, "paths"_a, "max_bytes"_a);

  py::dict kinds;
  for (const FileKindInfo& kind : file_kinds())
    kinds[py::cast(kind.name)] = py::make_tuple(kind.description, kind.remedy);
  module.attr("FILE_KINDS") = kinds;
  module.attr("SNIFFED_BYTES") = kSniffedBytes;
  module.def("sniff_file", [](std::string_view head) { return sniff_file(head).description; }, "head"_a);

  py::class_<AtomicFile>(module, "AtomicFile")
      .def(py::init<Path>(), "path"_a)
      .def_property_readonly("draft", [](const AtomicFile& file) { return py::bytes(utf8_of(file.draft())); })
      .def("commit", &AtomicFile::commit, "durable"_a, ReleaseGil())
      .def("discard", &AtomicFile::discard);
  module.def("remove_stale_drafts", remove_stale_drafts, "folder"_a);
}

}  // namespace duskdet::bindings
