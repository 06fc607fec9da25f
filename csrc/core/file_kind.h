// Telling what a file is from its first bytes, so that an error can say what was given instead.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace duskdet {

enum class FileKind {
  kCfg,
  kData,
  kWeights,
  kImage,
  kVideo,
  kText,
  kHtml,
  kRichText,
  kLfsPointer,
  kZip,
  kArchive,
  kPickle,
  kHdf5,
  kPdf,
  kBinary,
  kEmpty,
};

struct FileKindInfo {
  FileKind kind;
  std::string_view name;
  std::string_view description;  // Completes the sentence "It looks like ...".
  std::string_view remedy;       // For a file of this kind where another was needed. May be empty.
};

// How much of a file `sniff_file` can use.
inline constexpr std::size_t kSniffedBytes = 16384;

// What a file that starts with `head` looks like. Text is known in encodings that extend ASCII, so UTF-16 is
// kBinary until it has been converted.
const FileKindInfo& sniff_file(std::string_view head);

std::span<const FileKindInfo> file_kinds();

}  // namespace duskdet
