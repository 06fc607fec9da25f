#include "core/os/atomic_file.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/errors.h"
#include "core/os/process.h"
#include "core/paths.h"

namespace duskdet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".duskdet-draft-";
constexpr std::size_t kMaxSuffixLength = 32;
constexpr int kMaxLinks = 40;
// Some shared file systems show a lock only to the machine that took it.
constexpr std::chrono::hours kForeignDraftAge{24};

const std::string& prefix_of_this_machine() {
  static const std::string prefix =
      text(kDraftPrefix, static_cast<std::uint32_t>(std::hash<std::string>{}(host_name())), "-");
  return prefix;
}

bool name_starts_with(const fs::path& path, std::string_view prefix) {
  return path.filename().native().starts_with(path_of(prefix).native());
}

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
  try {
    File file(draft, File::Mode::kLockOnly);
    const bool lock_is_visible = name_starts_with(draft, prefix_of_this_machine());
    const bool is_old = fs::file_time_type::clock::now() - fs::last_write_time(draft) > kForeignDraftAge;
    if ((lock_is_visible || is_old) && file.try_lock() == File::Lock::kTaken) fs::remove(draft);
  } catch (const std::system_error&) {
    // It is gone already, or is another user's.
  }
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), draft_(path_) {
  std::error_code absent;
  const fs::file_status existing = fs::status(path_, absent);
  if (fs::is_directory(existing))
    throw FileError(text(utf8_of(path_), " is a folder. Name a file to write."));
  // The draft of an outer AtomicFile is written in place too, so that it keeps its lock.
  if (is_device_or_pipe(path_) || (fs::exists(existing) && name_starts_with(path_, kDraftPrefix))) return;
  target_ = follow_links(path_);
  while (!try_to_create_draft()) file_.reset();
  // What is private stays private while it is written.
  file_->restrict_like(target_);
}

bool AtomicFile::try_to_create_draft() {
  static std::atomic<unsigned> count{0};
  draft_ = target_.parent_path() / text(prefix_of_this_machine(), process_id(), "-", count++);
  draft_ += path_.extension().native().substr(0, kMaxSuffixLength);
  try {
    file_.emplace(draft_, File::Mode::kCreateNew);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_exists) return false;
    fail(error);
  }
  // Before it was locked, another process may have taken the draft for a stale one.
  std::error_code absent;
  return file_->try_lock() != File::Lock::kHeldByAnother && fs::exists(draft_, absent);
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  try {
    if (!file_) file_.emplace(draft_, File::Mode::kOverwrite);
    file_->write(bytes);
  } catch (const std::system_error& error) {
    fail(error);
  }
}

void AtomicFile::commit(bool durable) {
  if (!file_) return;
  try {
    file_->flush(durable);
    if (!target_.empty()) {
      file_->take_permissions_of(target_);
      replace_file(draft_, target_);
    }
  } catch (const std::system_error& error) {
    fail(error);
  }
  file_.reset();
}

void AtomicFile::discard() noexcept {
  if (std::error_code ignored; file_ && !target_.empty()) fs::remove(draft_, ignored);
  file_.reset();
}

void AtomicFile::fail(const std::system_error& error) {
  discard();
  // The condition has the same words on every system.
  const std::string cause = error.code().default_error_condition().message();
  throw FileError(text(utf8_of(path_), " cannot be written: ", cause, "."));
}

void remove_stale_drafts(const fs::path& folder) {
  std::error_code failure;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (name_starts_with(entry->path(), kDraftPrefix)) remove_if_stale(entry->path());
  }
}

}  // namespace duskdet
