#include "darknet/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <optional>

#include "core/errors.h"
#include "core/file_kind.h"
#include "core/os/atomic_file.h"
#include "core/paths.h"

namespace duskdet::darknet {
namespace {

static_assert(std::endian::native == std::endian::little,
              "weights files are read and written without swapping");

constexpr std::int64_t kFloatBytes = sizeof(float);
// More than a pruned filter or two of a head would leave.
constexpr std::int64_t kSuspectZeroBytes = 16 << 10;

// Refuses the files that people mistake for weights.
void check_kind(const std::string& name, std::string_view head) {
  const FileKindInfo& found = sniff_file(head);
  // Damaged weights are best explained by their size. A real header always has zero bytes.
  const bool is_cut_header = found.kind == FileKind::kText && head.find('\0') != head.npos;
  if (found.kind == FileKind::kWeights || found.kind == FileKind::kBinary || found.kind == FileKind::kEmpty ||
      is_cut_header) {
    return;
  }
  throw WeightsError(text(name, " is not a Darknet weights file: it looks like ", found.description, ". ",
                          found.remedy.empty() ? "Check the order of the arguments." : found.remedy));
}

std::vector<float> transposed(const std::vector<float>& matrix, std::size_t rows_after) {
  const std::size_t columns_after = matrix.size() / rows_after;
  std::vector<float> result(matrix.size());
  for (std::size_t i = 0; i < matrix.size(); ++i)
    result[i % rows_after * columns_after + i / rows_after] = matrix[i];
  return result;
}

std::string describe_layer(const Model& model, int layer) {
  return text("layer ", layer, " ([", model.section(layer).name, "], line ", model.section(layer).line, ")");
}

class WeightsFile {
 public:
  WeightsFile(const Model& model, const std::filesystem::path& path)
      : model_(model), name_(utf8_of(path)), stream_(path, std::ios::binary) {
    std::error_code failure(stream_ ? 0 : errno, std::generic_category());
    if (!failure) bytes_ = static_cast<std::int64_t>(std::filesystem::file_size(path, failure));
    if (failure) throw FileError(text(name_, ": cannot read the weights: ", failure.message(), "."));
    read_header();
    ends_.push_back(header_bytes_);
    for (const Layer& layer : model.layers) {
      ends_.push_back(ends_.back());
      for (const StoredArray& array : layer.arrays) ends_.back() += array.floats_read * kFloatBytes;
    }
  }

  bool is_complete() const { return bytes_ == ends_.back(); }

  // The number of layers that the file holds, if it ends between two and holds any weights at all.
  std::optional<int> whole_layers() const {
    const auto after = std::ranges::upper_bound(ends_, bytes_);
    if (bytes_ <= header_bytes_ || *std::prev(after) != bytes_) return std::nullopt;
    return static_cast<int>(after - ends_.begin()) - 1;
  }

  // The class count with which the cfg would need exactly this many bytes.
  std::optional<std::int64_t> fitting_classes() const {
    std::int64_t bytes_per_class = 0;
    for (const Head& head : model_.heads) {
      const int layer = feeding_layer(head);
      const auto& arrays = model_.layers[layer].arrays;
      const auto matrix = std::ranges::find_if(arrays, &StoredArray::rows);
      if (matrix == arrays.end()) continue;
      const HeadLayout& layout = head.layout;
      const auto* flat = layout.as<Yolov1Head>();
      const int rows_per_class = flat ? flat->side * flat->side : layout.slots;
      bytes_per_class += (ends_[layer + 1] - ends_[layer]) / matrix->rows * rows_per_class;
    }
    const std::int64_t surplus = bytes_ - ends_.back();
    if (bytes_per_class == 0 || surplus % bytes_per_class != 0) return std::nullopt;
    const std::int64_t classes = model_.heads.back().layout.classes + surplus / bytes_per_class;
    return classes > 0 ? std::optional(classes) : std::nullopt;
  }

  int first_class_dependent_layer() const { return feeding_layer(model_.heads.front()); }

  [[noreturn]] void fail_size() const {
    std::string message =
        text(name_, " has ", bytes_, " bytes, but ", model_.net().file, " needs ", ends_.back(), ". ");
    if (const auto classes = fitting_classes()) {
      message += text("It would fit with classes=", *classes,
                      " and `filters` to match; the cfg has classes=", model_.heads.back().layout.classes,
                      ". Use the cfg that it was trained with.");
    } else if (const auto layers = whole_layers()) {
      message += text("It is a backbone that ends before ", describe_layer(model_, *layers),
                      ", so the heads are untrained. Train from it, and detect with the result.");
    } else if (bytes_ > ends_.back()) {
      message += "It was made for another network: use the cfg that it was trained with.";
    } else {
      const auto after = std::ranges::upper_bound(ends_.begin() + 1, ends_.end(), bytes_);
      const int layer = static_cast<int>(std::min(after, ends_.end() - 1) - ends_.begin()) - 1;
      message += text("It ends in ", describe_layer(model_, layer),
                      ". Either it is cut short, so download it again, or it was made for another cfg.");
    }
    throw WeightsError(message);
  }

  Weights read(int layers) {
    Weights weights{.seen = seen_, .layers = layers};
    for (const Parameter& parameter : model_.graph.parameters)
      weights.values.push_back(neutral_values(parameter));
    stream_.seekg(header_bytes_);
    for (int layer = 0; layer < layers; ++layer) {
      for (const StoredArray& array : model_.layers[layer].arrays) {
        read_array(array, layer, weights.values[array.parameter]);
      }
    }
    return weights;
  }

 private:
  int feeding_layer(const Head& head) const { return std::max(model_.graph.nodes[head.input].layer, 0); }

  void read_header() {
    std::array<char, kSniffedBytes> start{};
    const auto length = std::min<std::int64_t>(start.size(), bytes_);
    stream_.read(start.data(), length);
    check_kind(name_, {start.data(), static_cast<std::size_t>(length)});
    std::array<std::int32_t, 3> version{};
    std::memcpy(version.data(), start.data(), sizeof version);
    const std::int64_t major = version[0], minor = version[1];
    connected_are_transposed_ = major > 1000 || minor > 1000;
    const bool wide_count = bytes_ == 0 || (10 * major + minor >= 2 && !connected_are_transposed_);
    const std::size_t count_bytes = wide_count ? 8 : 4;
    std::memcpy(&seen_, start.data() + sizeof version, count_bytes);
    header_bytes_ = static_cast<std::int64_t>(sizeof version + count_bytes);
  }

  void read_array(const StoredArray& array, int layer, std::vector<float>& values) {
    if (!stream_.read(reinterpret_cast<char*>(values.data()), array.floats_read * kFloatBytes)) {
      throw FileError(text(name_, ": reading failed in ", describe_layer(model_, layer), "."));
    }
    const bool is_variance = model_.graph.parameters[array.parameter].role == Parameter::Role::kVariance;
    const float lowest = is_variance ? -kBatchNormEpsilon : -INFINITY;
    int bad = 0;  // Without an early exit, the loop is vectorised.
    for (const float value : values) bad |= !(value > lowest) | !(value < INFINITY);
    if (bad) {
      throw WeightsError(
          text(name_, ": ", describe_layer(model_, layer),
               " holds NaN, infinity or a negative variance. "
               "Either its training diverged, so use an earlier checkpoint, or it is for another cfg."));
    }
    const bool connected = model_.section(layer).name == "connected";
    if (array.rows && (connected ? connected_are_transposed_ : array.flipped))
      values = transposed(values, array.rows);
  }

  const Model& model_;
  std::string name_;
  std::ifstream stream_;
  std::int64_t bytes_ = 0, header_bytes_ = 0, seen_ = 0;
  bool connected_are_transposed_ = false;
  std::vector<std::int64_t> ends_;  // ends_[n]: the size of a file that holds n layers.
};

}  // namespace

Weights read_weights(const Model& model, const std::filesystem::path& path) {
  const int layers = static_cast<int>(model.layers.size());
  for (int layer = 0; layer < layers; ++layer) {
    for (const StoredArray& array : model.layers[layer].arrays) {
      if (array.rows && array.floats_read < model.graph.parameters[array.parameter].count) {
        const std::string_view key = model.section(layer).flag("dontload") ? "dontload" : "numload";
        model.section(layer).fail(key, text("with `", key,
                                            "` this layer would run with untrained weights. "
                                            "The key is for the start of training: remove it to detect."));
      }
    }
  }
  WeightsFile file(model, path);
  if (!file.is_complete()) file.fail_size();
  return file.read(layers);
}

Weights read_leading_weights(const Model& model, const std::filesystem::path& path) {
  WeightsFile file(model, path);
  if (file.is_complete()) return file.read(static_cast<int>(model.layers.size()));
  const std::optional<int> whole = file.whole_layers();
  // A size can fit both readings. The shorter one is right in either case.
  if (file.fitting_classes()) {
    return file.read(std::min(file.first_class_dependent_layer(), whole.value_or(std::ssize(model.layers))));
  }
  if (!whole) file.fail_size();
  return file.read(*whole);
}

std::optional<std::string> doubt_about_weights(const std::filesystem::path& path) {
  // Opening a pipe would use up its writer, and leave the next reader waiting for ever.
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return std::nullopt;
  std::string tail(kSuspectZeroBytes, '\0');
  std::ifstream stream(path, std::ios::binary);
  stream.seekg(-kSuspectZeroBytes, std::ios::end);
  if (!stream.read(tail.data(), kSuspectZeroBytes) || tail.find_first_not_of('\0') != tail.npos)
    return std::nullopt;
  return text(utf8_of(path),
              " ends in nothing but zeros, so it may find nothing. If a download or a copy broke off, get "
              "the file again.");
}

std::string weights_header(std::int64_t seen) {
  constexpr std::array<std::int32_t, 3> kVersion = {0, 2, 5};
  std::string header(sizeof kVersion + sizeof seen, '\0');
  std::memcpy(header.data(), kVersion.data(), sizeof kVersion);
  std::memcpy(header.data() + sizeof kVersion, &seen, sizeof seen);
  return header;
}

void write_weights(const Model& model, const Weights& weights, const std::filesystem::path& path) {
  remove_stale_drafts(path.parent_path());
  AtomicFile file(path);
  const std::string header = weights_header(weights.seen);
  file.write(std::as_bytes(std::span(header)));
  for (int layer = 0; layer < weights.layers; ++layer) {
    if (model.section(layer).flag("dontsave")) continue;
    for (const StoredArray& array : model.layers[layer].arrays) {
      const std::vector<float>& values = weights.values[array.parameter];
      if (array.flipped) {
        const std::vector<float> stored = transposed(values, values.size() / array.rows);
        file.write(std::as_bytes(std::span(stored)));
      } else {
        file.write(std::as_bytes(std::span(values)));
      }
    }
  }
  file.commit();
}

}  // namespace duskdet::darknet
