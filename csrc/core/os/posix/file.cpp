#include "core/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace duskdet {
namespace {

[[noreturn]] void fail() { throw std::system_error(errno, std::generic_category()); }

int flags_of(File::Mode mode) {
  if (mode == File::Mode::kCreateNew) return O_CREAT | O_EXCL;
  return mode == File::Mode::kOverwrite ? O_TRUNC : O_NOFOLLOW | O_NONBLOCK;
}

}  // namespace

File::File(const std::filesystem::path& path, Mode mode)
    : handle_(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags_of(mode), 0666)) {
  if (handle_ < 0) fail();
}

File::~File() { close(handle_); }

File::Lock File::try_lock() {
  if (flock(handle_, LOCK_EX | LOCK_NB) == 0) return Lock::kTaken;
  return errno == EWOULDBLOCK ? Lock::kHeldByAnother : Lock::kUnsupported;
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(handle_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void File::flush(bool durable) {
  if (durable && fsync(handle_) != 0 && errno != EINVAL) fail();  // A pipe cannot be synced.
  // A network file system reports a full disk when a descriptor is closed. Closing a copy keeps the lock.
  if (close(dup(handle_)) != 0) fail();
}

void File::restrict_like(const std::filesystem::path& original) {
  struct stat status{};
  if (stat(original.c_str(), &status) == 0) fchmod(handle_, (status.st_mode & 0777) | S_IRUSR | S_IWUSR);
}

void File::take_permissions_of(const std::filesystem::path& original) {
  struct stat status{};
  if (stat(original.c_str(), &status) != 0) return;
  // Only root may keep another user's ownership, but a member of the group may keep that.
  [[maybe_unused]] const bool kept = fchown(handle_, status.st_uid, status.st_gid) == 0 ||
                                     fchown(handle_, static_cast<uid_t>(-1), status.st_gid) == 0;
  fchmod(handle_, status.st_mode & 0777);
}

bool is_device_or_pipe(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_other(path, absent);
}

void replace_file(const std::filesystem::path& source, const std::filesystem::path& target) {
  if (std::rename(source.c_str(), target.c_str()) != 0) fail();
}

}  // namespace duskdet
