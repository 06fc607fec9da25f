#include "core/os/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/errors.h"

namespace duskdet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".duskdet-draft-";
constexpr std::size_t kMaxSuffixLength = 32;
constexpr int kMaxLinks = 40;
// Some shared file systems show a lock only to the machine that took it.
constexpr std::time_t kForeignDraftSeconds = 24 * 60 * 60;

const std::string& prefix_of_this_machine() {
  static const std::string prefix = [] {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    return text(kDraftPrefix, static_cast<std::uint32_t>(std::hash<std::string_view>{}(host.data())), "-");
  }();
  return prefix;
}

bool is_draft(const fs::path& path) { return path.filename().native().starts_with(kDraftPrefix); }

// Unlike fs::canonical, this also follows a link to a file that does not exist yet.
fs::path follow_links(fs::path path) {
  std::error_code not_a_link;
  for (int hops = 0; hops < kMaxLinks; ++hops) {
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

void remove_if_stale(const fs::path& draft) {
  const int descriptor = open(draft.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  struct stat status{};
  const bool lock_is_visible = draft.filename().native().starts_with(prefix_of_this_machine());
  const bool is_old =
      fstat(descriptor, &status) == 0 && std::time(nullptr) - status.st_mtime > kForeignDraftSeconds;
  if ((lock_is_visible || is_old) && flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(draft.c_str());
  close(descriptor);
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), draft_(path_) {
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists && S_ISDIR(existing.st_mode))
    throw FileError(text(path_.string(), " is a folder. Name a file to write."));
  // The draft of an outer AtomicFile is written in place too, so that it keeps its lock.
  if (exists && (!S_ISREG(existing.st_mode) || is_draft(path_))) return;
  target_ = follow_links(path_);
  create_draft();
  // What is private stays private while it is written. Not every file system has permissions.
  if (exists) fchmod(descriptor_, (existing.st_mode & 0777) | S_IRUSR | S_IWUSR);
}

void AtomicFile::create_draft() {
  static std::atomic<unsigned> count{0};
  const std::string suffix = path_.extension().string().substr(0, kMaxSuffixLength);
  while (true) {
    draft_ = target_.parent_path() / text(prefix_of_this_machine(), getpid(), "-", count++, suffix);
    descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno == EEXIST) continue;
    if (descriptor_ < 0) fail();
    // Before it was locked, another process may have taken the draft for a stale one.
    const bool is_taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_taken && access(draft_.c_str(), F_OK) == 0) return;
    close(std::exchange(descriptor_, -1));
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (descriptor_ < 0 && (descriptor_ = open(draft_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC)) < 0) fail();
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit(bool durable) {
  if (descriptor_ < 0) return;
  if (durable && fsync(descriptor_) != 0 && errno != EINVAL) fail();  // A pipe cannot be synced.
  // A network file system reports a full disk when a descriptor is closed. Closing a copy keeps the lock.
  if (close(dup(descriptor_)) != 0) fail();
  if (!target_.empty()) {
    struct stat replaced{};
    if (stat(target_.c_str(), &replaced) == 0) {
      // Only root may keep another user's ownership, but a member of the group may keep that.
      [[maybe_unused]] const bool kept = fchown(descriptor_, replaced.st_uid, replaced.st_gid) == 0 ||
                                         fchown(descriptor_, static_cast<uid_t>(-1), replaced.st_gid) == 0;
      fchmod(descriptor_, replaced.st_mode & 0777);
    }
    if (std::rename(draft_.c_str(), target_.c_str()) != 0) fail();
    target_.clear();
  }
  discard();
}

void AtomicFile::discard() noexcept {
  if (descriptor_ < 0) return;
  if (!target_.empty()) unlink(draft_.c_str());
  close(std::exchange(descriptor_, -1));
}

void AtomicFile::fail() {
  const std::string cause = std::generic_category().message(errno);
  discard();
  throw FileError(text(path_.string(), " cannot be written: ", cause, "."));
}

void remove_stale_drafts(const fs::path& folder) {
  std::error_code failure;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (is_draft(entry->path())) remove_if_stale(entry->path());
  }
}

}  // namespace duskdet
