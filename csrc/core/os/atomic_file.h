#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <system_error>

#include "core/os/file.h"

namespace duskdet {

// The one way in which duskdet writes a file: into a hidden draft beside it, which takes its name only once
// it is whole. Until `commit`, and after any failure, an older file of that name stays as it was.
//
// A symbolic link is followed, and on POSIX a replaced file keeps its permissions. A device or a pipe, such
// as /dev/stdout, is written in place. Failures throw FileError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { discard(); }

  // For a library that must open the file itself. It has the suffix of the final name.
  const std::filesystem::path& draft() const { return draft_; }

  void write(std::span<const std::byte> bytes);

  // A durable file also survives a power cut, at the cost of a wait for the disk.
  void commit(bool durable = true);

  // Does nothing after `commit`.
  void discard() noexcept;

 private:
  bool try_to_create_draft();
  [[noreturn]] void fail(const std::system_error& error);

  std::filesystem::path path_;    // As the user wrote it.
  std::filesystem::path target_;  // What the draft will replace. Empty if there is nothing to rename.
  std::filesystem::path draft_;
  std::optional<File> file_;  // Holds the lock that shows the draft to be in use.
};

// Removes the drafts that killed processes have left in `folder`.
void remove_stale_drafts(const std::filesystem::path& folder);

}  // namespace duskdet
