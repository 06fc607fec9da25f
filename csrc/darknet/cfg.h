// The syntax of a cfg file: sections of keys and values, read as Darknet reads them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace duskdet::darknet {

// Each accessor throws a CfgError, naming the file and line, for a value that Darknet would misread.
struct Section {
  struct Entry {
    std::string value;
    int line = 0;
  };

  std::string file;
  std::string name;  // Without brackets, and with aliases such as `conv` spelt out.
  int line = 0;
  std::map<std::string, Entry, std::less<>> entries;
  // Lines that set nothing: a key given again with another value, or, without a key, other text.
  std::vector<std::pair<std::string, Entry>> ignored;

  bool has(std::string_view key) const { return entries.contains(key); }
  bool flag(std::string_view key, bool fallback = false) const;
  int integer(std::string_view key, int fallback) const;
  int integer(std::string_view key, int fallback, int lowest, int highest) const;
  float real(std::string_view key, float fallback) const;
  std::vector<int> integers(std::string_view key) const;  // Empty if the key is absent.
  std::vector<float> reals(std::string_view key) const;

  // The index of the key's word among `words`.
  std::size_t choice(std::string_view key, std::span<const std::string_view> words,
                     std::size_t fallback) const;
  std::string word(std::string_view key, std::string_view fallback) const;

  int line_of(std::string_view key) const;             // The section's own, if it lacks the key.
  std::string where(std::string_view key = {}) const;  // "file:line: "
  [[noreturn]] void fail(std::string_view key, const std::string& problem) const;
};

// `file` is only for messages. The first section of the result is [net].
std::vector<Section> parse_sections(std::string_view cfg_text, const std::string& file);

// The candidate that `word` is most likely a slip for, if any is within `max_edits` of it.
std::optional<std::string_view> nearest_word(std::string_view word,
                                             std::span<const std::string_view> candidates,
                                             std::size_t max_edits);

// A user's text, made safe and short enough to quote in a message.
std::string quote(std::string_view user_text);

}  // namespace duskdet::darknet
