#include "inference/choice_cache.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string_view>

#include "core/errors.h"
#include "core/os/atomic_file.h"

namespace duskdet::cuda {
namespace {

constexpr std::uintmax_t kMaxFileBytes = 16 << 20;

// 64-bit FNV-1a.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return text(std::hex, hash);
}

// The format's version, the key and the value's digest, a line each. The value follows.
std::string header(const std::string& key, std::string_view value) {
  return text("duskdet choice 1\n", key, '\n', digest(value), '\n');
}

}  // namespace

ChoiceCache::ChoiceCache(const std::filesystem::path& root, const DeviceProperties& device) {
  if (root.empty()) return;
  std::string name =
      text(device.name, '-', device.multiprocessors, "-driver", device.driver, '-', DUSKDET_VERSION);
  std::ranges::replace_if(name, [](char c) { return c == ' ' || c == '/'; }, '-');
  folder_ = root / "kernels" / name;
}

std::optional<std::string> ChoiceCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::filesystem::path path = folder_ / digest(key);
  std::error_code failed;
  const std::uintmax_t size = std::filesystem::file_size(path, failed);
  if (failed || size > kMaxFileBytes) return std::nullopt;
  std::string content(size, '\0');
  std::ifstream(path, std::ios::binary).read(content.data(), std::ssize(content));
  std::size_t start = 0;
  for (int line = 0; line < 3; ++line) start = content.find('\n', start) + 1;
  std::string value = content.substr(start);
  return content.substr(0, start) == header(key, value) ? std::optional(std::move(value)) : std::nullopt;
}

void ChoiceCache::store(const std::string& key, const std::string& value) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  try {
    AtomicFile file(folder_ / digest(key));
    const std::string content = header(key, value) + value;
    file.write(std::as_bytes(std::span(content)));
    file.commit();
  } catch (const FileError&) {
    // The next process will tune again.
  }
}

}  // namespace duskdet::cuda
