#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace duskdet {

// Writes a file that takes its name only once it is whole and on disk. Until `commit`, and after any failure,
// an older file of that name stays as it was. Failures throw FileError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::string draft_;  // Empty once committed.
  int descriptor_ = -1;
};

}  // namespace duskdet
