#include "c/text_files.h"

#include <algorithm>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "core/file_kind.h"
#include "core/limits.h"
#include "core/paths.h"

namespace duskdet::c {
namespace {

void replace_all(std::string& content, std::string_view from, std::string_view to) {
  std::string result;
  std::size_t start = 0;
  for (std::size_t found; (found = content.find(from, start)) != content.npos; start = found + from.size())
    result.append(content, start, found - start).append(to);
  content = result.append(content, start);
}

std::string trimmed(const std::string& line) {
  const std::size_t first = line.find_first_not_of(" \t");
  return first == line.npos ? "" : line.substr(first, line.find_last_not_of(" \t") + 1 - first);
}

bool is_utf8(const std::string& content) {
  try {
    static_cast<void>(path_of(content).u32string());  // The standard library has no other decoder.
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

std::string read_text(const std::string& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path_of(path), error);
  if (error) throw FileError(text("cannot read ", path, ": ", error.message(), ". Check the path."));
  const auto not_text = [&] {
    return FileError(text(path,
                          " is not UTF-8 text. Give the cfg, the weights and the names in this order, and "
                          "save text files as UTF-8."));
  };
  if (size > limits::kCfgBytes) throw not_text();
  std::string content(size, '\0');
  if (!std::ifstream(path_of(path), std::ios::binary).read(content.data(), std::ssize(content)))
    throw FileError(text("cannot read ", path, ". Check its permissions."));
  // Old Windows tools end a file with Ctrl-Z, and some editors pad it with zeros.
  content.erase(content.find_last_not_of(std::string_view("\0\x1a", 2)) + 1);
  if (content.find('\0') != content.npos) throw not_text();
  replace_all(content, "\xef\xbb\xbf", "");  // A byte-order mark.
  replace_all(content, "\xe2\x80\x8b", "");  // A zero-width space.
  replace_all(content, "\xc2\xa0", " ");     // A no-break space, from a web page.
  replace_all(content, "\r\n", "\n");
  replace_all(content, "\r", "\n");
  return content;
}

std::vector<std::string> read_names(const std::string& path, int classes) {
  const std::string content = read_text(path);
  if (!is_utf8(content)) throw NamesError(text(path, " is not UTF-8 text. Save it as UTF-8."));
  if (sniff_file(content).kind == FileKind::kData || path.ends_with(".yaml") || path.ends_with(".yml"))
    throw NamesError(text(path, " is not a plain list of names. Give a file with one name on each line."));
  std::vector<std::string> names;
  std::istringstream lines(content);
  for (std::string line; std::getline(lines, line);) names.push_back(trimmed(line));
  while (!names.empty() && names.back().empty()) names.pop_back();
  // Blank lines keep their ids only if the count then fits.
  if (std::ssize(names) != classes) std::erase(names, "");
  if (std::ssize(names) != classes) {
    throw NamesError(text(path, " has ", names.size(), " names, but the model has ", classes,
                          " classes. Write one name on each line."));
  }
  return names;
}

}  // namespace duskdet::c
