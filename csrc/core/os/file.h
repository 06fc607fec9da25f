// What AtomicFile needs of the system. Failures throw std::system_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace duskdet {

// A file that is open for writing. Others may open, rename or remove it meanwhile.
class File {
 public:
  enum class Mode {
    kCreateNew,
    kOverwrite,
    kLockOnly,  // Changes nothing, follows no link and waits for no pipe.
  };
  enum class Lock { kTaken, kHeldByAnother, kUnsupported };

  File(const std::filesystem::path& path, Mode mode);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // The lock ends with the object or its process, and hinders nobody but another who asks for it.
  Lock try_lock();

  void write(std::span<const std::byte> bytes);

  // Reports the failures that the system has held back. With `durable`, also waits for the disk.
  void flush(bool durable);

  // Where `original` exists and the file system allows it, these take over its permissions. The first keeps
  // the file writable by its owner. The second is for when it is whole, and takes the ownership too.
  void restrict_like(const std::filesystem::path& original);
  void take_permissions_of(const std::filesystem::path& original);

 private:
  std::intptr_t handle_;
};

// Whether this names something that cannot be replaced, such as /dev/stdout or NUL.
bool is_device_or_pipe(const std::filesystem::path& path);

// Renames in one step, over an existing `target`.
void replace_file(const std::filesystem::path& source, const std::filesystem::path& target);

}  // namespace duskdet
