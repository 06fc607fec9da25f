// Paths to and from UTF-8. On Windows the plain conversions use the system's code page, which loses letters.
// Elsewhere the bytes pass unchanged, whether they are UTF-8 or not.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace duskdet {

inline std::filesystem::path path_of(std::string_view utf8) {
  return std::u8string(utf8.begin(), utf8.end());
}

inline std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

}  // namespace duskdet
