#include "core/file_kind.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>

namespace duskdet {
namespace {

using namespace std::string_view_literals;
using enum FileKind;

constexpr auto kKinds = std::to_array<FileKindInfo>({
    {kCfg, "cfg", "a cfg", ""},
    {kData, "data", "a .data file", ""},
    {kWeights, "weights", "a weights file", ""},
    {kImage, "image", "an image", ""},
    {kVideo, "video", "a video", ""},
    {kText, "text", "a text file", ""},
    {kHtml, "html", "a web page (HTML)",
     "Download the file itself by its raw link, not the page that shows it (on GitHub, use the Raw button)."},
    {kRichText, "rich_text", "a word processor's document (RTF)", "Save it as plain text."},
    {kLfsPointer, "lfs_pointer", "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."},
    {kZip, "zip", "a zip archive, an office document or a PyTorch checkpoint",
     "Unpack an archive, save a document as plain text, or export a model in Darknet's format."},
    {kArchive, "archive", "a compressed archive", "Unpack it, and use the file inside."},
    {kPickle, "pickle", "a Python pickle, such as a PyTorch checkpoint",
     "Export the model in Darknet's format."},
    {kHdf5, "hdf5", "an HDF5 file, such as a Keras model", "Use the Darknet files that it was made from."},
    {kPdf, "pdf", "a PDF document", ""},
    {kBinary, "binary", "a binary file", ""},
    {kEmpty, "empty", "an empty file", ""},
});

struct Signature {
  std::string_view start;  // '?' stands for any byte.
  FileKind kind;
};

// The first match counts.
constexpr auto kSignatures = std::to_array<Signature>({
    {"\xff\xd8\xff", kImage},
    {"\x89PNG", kImage},
    {"GIF8?a", kImage},
    {"II*\0"sv, kImage},
    {"II+\0"sv, kImage},
    {"MM\0*"sv, kImage},
    {"MM\0+"sv, kImage},
    {"RIFF????WEBP", kImage},
    {"BM????\0\0\0\0"sv, kImage},
    {"????ftypavi", kImage},
    {"????ftyphei", kImage},
    {"????ftypmif1", kImage},
    {"\0\0\0\x0cjP"sv, kImage},
    {"????ftyp", kVideo},
    {"????moov", kVideo},
    {"RIFF????AVI ", kVideo},
    {"\x1a\x45\xdf\xa3", kVideo},
    {"FLV\x01", kVideo},
    {"OggS", kVideo},
    {"PK\3\4", kZip},
    {"\x1f\x8b", kArchive},
    {"7z\xbc\xaf", kArchive},
    {"Rar!\x1a", kArchive},
    {"\3757zXZ", kArchive},
    {"BZh?1AY&SY", kArchive},
    {"\x28\xb5\x2f\xfd", kArchive},
    {"\x80\2", kPickle},
    {"\x80\3", kPickle},
    {"\x80\4", kPickle},
    {"\x80\5", kPickle},
    {"\x89HDF", kHdf5},
    {"%PDF-", kPdf},
    {"{\\rtf", kRichText},
    {"version https://git-lfs", kLfsPointer},
});

bool matches(std::string_view head, std::string_view signature) {
  return std::ranges::equal(head.substr(0, signature.size()), signature,
                            [](char byte, char wanted) { return wanted == '?' || byte == wanted; });
}

// "P5" or "P6", white space, and then a comment or the width.
bool is_netpbm(std::string_view head) {
  if (!head.starts_with("P5") && !head.starts_with("P6")) return false;
  const std::size_t next = head.find_first_not_of(" \t\r\n", 2);
  return next > 2 && next != head.npos && "#0123456789"sv.find(head[next]) != head.npos;
}

bool has_weights_header(std::string_view head) {
  if (head.size() < 16) return false;
  std::array<std::uint32_t, 3> version{};
  std::memcpy(version.data(), head.data(), sizeof version);
  const auto [major, minor, revision] = version;
  return major <= 1 && minor <= 9 && revision <= 9 && major + minor > 0;
}

// The ASCII of `text` in lower case, without blanks, and with "\n" before each line.
std::string skeleton(std::string_view text) {
  std::string result = "\n";
  for (const unsigned char byte : text) {
    if (byte == '\r' || byte == '\n') result += '\n';
    if (byte > ' ' && byte < 0x80) result += static_cast<char>(byte >= 'A' && byte <= 'Z' ? byte + 32 : byte);
  }
  return result;
}

bool is_html(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
    const std::string_view closing = text.starts_with("<!--") ? "-->" : text.starts_with("<?xml") ? ">" : "";
    if (closing.empty() || text.find(closing) == text.npos) break;
    text.remove_prefix(text.find(closing) + closing.size());
  }
  return text.starts_with("<!doctypehtml") || text.starts_with("<html") || text.starts_with("<head>");
}

FileKind kind_of_text(std::string_view head) {
  const std::string text = skeleton(head);
  const auto has_any = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
  };
  if (is_html(text)) return kHtml;
  if (has_any({"\n[net]", "\n[network]", "\n[convolutional]"})) return kCfg;
  if (has_any({"\nclasses=", "\nnames=", "\ntrain=", "\nvalid="})) return kData;
  return kText;
}

FileKind kind_of(std::string_view head) {
  if (head.empty()) return kEmpty;
  for (const auto& [signature, kind] : kSignatures) {
    if (matches(head, signature)) return kind;
  }
  if (is_netpbm(head)) return kImage;
  if (has_weights_header(head)) return kWeights;
  // Some editors pad a text with zeros.
  const std::size_t zero = head.find('\0');
  if (zero == 0 || (zero != head.npos && head.find_first_not_of('\0', zero) != head.npos)) return kBinary;
  return kind_of_text(head);
}

}  // namespace

const FileKindInfo& sniff_file(std::string_view head) {
  return *std::ranges::find(kKinds, kind_of(head.substr(0, kSniffedBytes)), &FileKindInfo::kind);
}

std::span<const FileKindInfo> file_kinds() { return kKinds; }

}  // namespace duskdet
