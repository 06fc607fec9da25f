#include "darknet/cfg.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/errors.h"
#include "core/limits.h"

namespace duskdet::darknet {
namespace {

constexpr std::size_t kMaxQuoteLength = 60;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string full_section_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kAliases = {
      {"network", "net"},  {"conv", "convolutional"}, {"conn", "connected"},
      {"max", "maxpool"},  {"avg", "avgpool"},        {"local_avg", "local_avgpool"},
      {"soft", "softmax"}, {"lrn", "normalization"},  {"silence", "empty"}};
  const auto alias = kAliases.find(name);
  return std::string(alias == kAliases.end() ? name : alias->second);
}

std::string without_blanks(std::string_view line) {
  std::string kept(line);
  std::erase_if(kept, [](char c) { return c == ' ' || c == '\t' || c == '\r'; });
  return kept;
}

// Darknet reads the longest numeric prefix, so `0.5f` is a number.
double read_number(const Section& section, std::string_view key, std::string_view item) {
  const std::string_view digits = item.substr(item.starts_with('+'));
  double number = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (status != std::errc{} || !(std::abs(number) <= std::numeric_limits<float>::max())) {
    section.fail(key, text("`", key, "` needs a number, but has ", quote(item), "."));
  }
  if (const std::string_view rest(end, digits.data() + digits.size());
      rest.size() > 1 && rest[0] == ',' && is_digit(rest[1])) {
    std::string with_point(item);
    with_point[item.size() - rest.size()] = '.';
    section.fail(key,
                 text("`", key, "` takes one number, but has ", quote(item),
                      ". If the comma is a decimal mark, write ", quote(text(key, "=", with_point)), "."));
  }
  return number;
}

int read_integer(const Section& section, std::string_view key, std::string_view item) {
  const double number = read_number(section, key, item);
  const std::string_view digits = item.substr(item.starts_with('+'));
  int prefix = 0;
  const auto status = std::from_chars(digits.data(), digits.data() + digits.size(), prefix).ec;
  if (status == std::errc::result_out_of_range) {
    section.fail(key, text("`", key, "` is out of range: ", quote(item), "."));
  }
  if (prefix != number) {
    section.fail(key, text("`", key, "` needs a whole number in plain digits, but has ", quote(item),
                           ". Darknet would read that as ", prefix, "."));
  }
  return prefix;
}

template <class Read>
auto read_list(const Section& section, std::string_view key, Read read) {
  std::vector<decltype(read(key))> list;
  const std::string value = section.word(key, {});
  std::string_view rest = value;
  while (!rest.empty()) {
    const std::string_view item = rest.substr(0, rest.find(','));
    list.push_back(read(item));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
  }
  return list;
}

// Insertions, deletions, replacements and swaps of two neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  const auto same = [&](std::size_t i, std::size_t j) { return lower(a[i - 1]) == lower(b[j - 1]); };
  std::vector<std::size_t> row(b.size() + 1), above = row, two_above = row;
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + !same(i, j)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

void add_line(Section& section, std::string_view line, int number, bool stands_alone) {
  const std::size_t equals = line.find('=');
  if (!stands_alone || equals == std::string_view::npos || equals + 1 == line.size()) {
    section.ignored.push_back({"", {std::string(line), number}});
  } else {
    const std::string key(line.substr(0, equals));
    const Section::Entry entry{std::string(line.substr(equals + 1)), number};
    // As in Darknet, the first of two equal keys wins.
    if (section.entries.try_emplace(key, entry).first->second.value != entry.value) {
      section.ignored.emplace_back(key, entry);
    }
  }
}

}  // namespace

bool Section::flag(std::string_view key, bool fallback) const { return integer(key, fallback) != 0; }

int Section::integer(std::string_view key, int fallback) const {
  return has(key) ? read_integer(*this, key, word(key, {})) : fallback;
}

int Section::integer(std::string_view key, int fallback, int lowest, int highest) const {
  const int value = integer(key, fallback);
  if (value >= lowest && value <= highest) return value;
  if (has(key))
    fail(key, text("`", key, "` must be from ", lowest, " to ", highest, ", but is ", value, "."));
  std::vector<std::string_view> written;
  for (const auto& entry : entries) written.push_back(entry.first);
  const auto typo = nearest_word(key, written, 1);
  fail(typo.value_or(key), text("[", name, "] needs `", key, "`, from ", lowest, " to ", highest,
                                typo ? text(". This line has ", quote(*typo), ".") : "."));
}

float Section::real(std::string_view key, float fallback) const {
  return has(key) ? static_cast<float>(read_number(*this, key, word(key, {}))) : fallback;
}

std::vector<int> Section::integers(std::string_view key) const {
  return read_list(*this, key, [&](std::string_view item) { return read_integer(*this, key, item); });
}

std::vector<float> Section::reals(std::string_view key) const {
  return read_list(*this, key,
                   [&](std::string_view item) { return static_cast<float>(read_number(*this, key, item)); });
}

std::size_t Section::choice(std::string_view key, std::span<const std::string_view> words,
                            std::size_t fallback) const {
  if (!has(key)) return fallback;
  const std::string given = word(key, {});
  if (const auto match = std::ranges::find(words, given); match != words.end()) return match - words.begin();
  // A word that only adds to a known one names a variant, as `prelu` does, which computes something else.
  const auto nearest = nearest_word(given, words, 1);
  const std::string unknown = text("unknown ", key, " ", quote(given), ". ");
  if (nearest && given.find(*nearest) == std::string::npos) {
    fail(key, text(unknown, "The nearest that duskdet knows is `", *nearest, "`."));
  }
  std::string known;
  for (const std::string_view one : words) known += text(known.empty() ? "" : ", ", one);
  fail(key, text(unknown, "It may be a fork's. Darknet's are: ", known, "."));
}

// A comment may follow any value, as in hank-ai's Darknet.
std::string Section::word(std::string_view key, std::string_view fallback) const {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return std::string(fallback);
  const std::string& value = entry->second.value;
  return value.substr(0, value.find_first_of("#;"));
}

int Section::line_of(std::string_view key) const {
  const auto entry = entries.find(key);
  return entry == entries.end() ? line : entry->second.line;
}

std::string Section::where(std::string_view key) const { return text(file, ":", line_of(key), ": "); }

void Section::fail(std::string_view key, const std::string& problem) const {
  throw CfgError(where(key) + problem);
}

std::vector<Section> parse_sections(std::string_view cfg_text, const std::string& file) {
  if (std::ssize(cfg_text) > limits::kCfgBytes) {
    throw LimitError(text(file, ": ", cfg_text.size(), " bytes is too large for a cfg; the limit is ",
                          limits::kCfgBytes, "."));
  }
  std::vector<Section> sections;
  for (int number = 1; !cfg_text.empty(); ++number) {
    const std::size_t length = std::min(cfg_text.find('\n'), cfg_text.size());
    const std::string line = without_blanks(cfg_text.substr(0, length));
    cfg_text.remove_prefix(std::min(length + 1, cfg_text.size()));
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;

    if (line[0] == '[') {
      const std::size_t close = line.find(']');
      if (close == std::string::npos)
        throw CfgError(text(file, ":", number, ": ", quote(line), " lacks its `]`."));
      if (std::ssize(sections) > limits::kLayers) {
        throw LimitError(text(file, ":", number, ": more layers than the limit of ", limits::kLayers, "."));
      }
      sections.push_back({file, full_section_name(std::string_view(line).substr(1, close - 1)), number, {}});
    }
    if (sections.empty() || sections[0].name != "net") {
      throw CfgError(text(file, ":", number, ": a cfg starts with [net], but this file starts with ",
                          quote(line), ". Is it the right file?"));
    }
    // What follows a section's name on its line sets nothing.
    const std::string_view rest = std::string_view(line).substr(line[0] == '[' ? line.find(']') + 1 : 0);
    if (!rest.empty() && rest[0] != '#' && rest[0] != ';')
      add_line(sections.back(), rest, number, line[0] != '[');
  }
  if (sections.size() < 2)
    throw CfgError(text(file, ": no layers. A cfg holds [net] and then a section per layer."));
  return sections;
}

std::optional<std::string_view> nearest_word(std::string_view word,
                                             std::span<const std::string_view> candidates,
                                             std::size_t max_edits) {
  std::optional<std::string_view> nearest;
  std::size_t fewest = max_edits + 1;
  for (const std::string_view candidate : candidates) {
    if (const std::size_t edits = edit_distance(word.substr(0, kMaxQuoteLength), candidate); edits < fewest) {
      fewest = edits;
      nearest = candidate;
    } else if (edits == fewest) {
      nearest.reset();  // Either of two could be meant.
    }
  }
  return nearest;
}

std::string quote(std::string_view user_text) {
  std::string shown(user_text.substr(0, kMaxQuoteLength));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text("`", shown, shown.size() < user_text.size() ? "...`" : "`");
}

}  // namespace duskdet::darknet
