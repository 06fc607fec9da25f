#include "core/os/file.h"

#include <windows.h>

#include <algorithm>
#include <system_error>

namespace duskdet {
namespace {

HANDLE as_handle(std::intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

[[noreturn]] void fail() {
  throw std::system_error(static_cast<int>(GetLastError()), std::system_category());
}

}  // namespace

File::File(const std::filesystem::path& path, Mode mode) {
  constexpr DWORD kSharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  const DWORD creation = mode == Mode::kCreateNew ? CREATE_NEW : OPEN_EXISTING;
  const DWORD flags = mode == Mode::kLockOnly ? FILE_FLAG_OPEN_REPARSE_POINT : FILE_ATTRIBUTE_NORMAL;
  const HANDLE handle = CreateFileW(path.c_str(), GENERIC_WRITE, kSharing, nullptr, creation, flags, nullptr);
  if (handle == INVALID_HANDLE_VALUE) fail();
  if (mode == Mode::kOverwrite && GetFileType(handle) == FILE_TYPE_DISK) SetEndOfFile(handle);
  handle_ = reinterpret_cast<std::intptr_t>(handle);
}

File::~File() { CloseHandle(as_handle(handle_)); }

File::Lock File::try_lock() {
  // A lock bars others from the bytes that it covers, so it covers one that no file reaches.
  constexpr DWORD kOffsetHigh = 1 << 30;
  if (LockFile(as_handle(handle_), 0, kOffsetHigh, 1, 0)) return Lock::kTaken;
  return GetLastError() == ERROR_LOCK_VIOLATION ? Lock::kHeldByAnother : Lock::kUnsupported;
}

void File::write(std::span<const std::byte> bytes) {
  constexpr std::size_t kMaxBytesAtOnce = 1 << 24;
  for (DWORD written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
    const auto count = static_cast<DWORD>(std::min(bytes.size(), kMaxBytesAtOnce));
    if (!WriteFile(as_handle(handle_), bytes.data(), count, &written, nullptr)) fail();
  }
}

void File::flush(bool durable) {
  const HANDLE handle = as_handle(handle_);
  if (durable && GetFileType(handle) == FILE_TYPE_DISK && !FlushFileBuffers(handle)) fail();
}

// A file inherits its folder's access rights.
void File::restrict_like(const std::filesystem::path&) {}
void File::take_permissions_of(const std::filesystem::path&) {}

bool is_device_or_pipe(const std::filesystem::path& path) {
  std::error_code failure;
  return std::filesystem::absolute(path, failure).native().starts_with(LR"(\\.\)");
}

void replace_file(const std::filesystem::path& source, const std::filesystem::path& target) {
  // An open file cannot be replaced, and virus scanners and indexers open new ones for a moment.
  constexpr DWORD kLongestPauseMs = 512;
  for (DWORD pause = 1; !MoveFileExW(source.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING); pause *= 2) {
    const bool may_pass = GetLastError() == ERROR_ACCESS_DENIED || GetLastError() == ERROR_SHARING_VIOLATION;
    if (!may_pass || pause > kLongestPauseMs) fail();
    Sleep(pause);
  }
}

}  // namespace duskdet
