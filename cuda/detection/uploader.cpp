#include "detection/uploader.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace duskdet::cuda {
namespace {

constexpr std::size_t kPieceBytes = 320 << 10;
constexpr std::ptrdiff_t kRowAlignment = 64;  // Of decoded JPEGs.

// One thread copies as fast as the bus takes small batches, and needs no waking.
constexpr std::size_t kMinBytesForThreads = 4 << 20;
constexpr int kMaxThreads = 4, kPiecesPerThread = 2;

// Some rows of an image, and their place in the staging memory.
struct Piece {
  const Image* image;
  const ImageJob* job;
  int first_row, rows;
  std::size_t offset;

  std::size_t end() const { return offset + rows * job->row_stride; }

  void copy_into(std::byte* staging) const {
    const auto* source = std::get<const std::uint8_t*>(image->pixels);
    if (!job->paired_rows && image->row_stride == job->row_stride) {
      std::memcpy(staging + offset, source + first_row * image->row_stride, end() - offset);
      return;
    }
    for (int i = 0; i < rows; ++i) {
      int row = first_row + i;
      if (job->paired_rows) {
        const Taps taps = resize_taps(row / 2, job->size.height, job->fitted.size.height);
        row = row % 2 ? taps.second : taps.first;
      }
      std::memcpy(staging + offset + i * job->row_stride, source + row * image->row_stride, job->row_stride);
    }
  }
};

}  // namespace

ThreadPool& ImageUploader::pool() {
  if (!pool_)
    pool_ =
        std::make_unique<ThreadPool>(std::min(threads_ > 0 ? threads_ : default_thread_count(), kMaxThreads));
  return *pool_;
}

void ImageUploader::decode_jpegs(const ImageBatch& batch, std::span<ImageJob> jobs) {
  const auto row_stride = [](Size size) { return round_up(std::ptrdiff_t{3} * size.width, kRowAlignment); };
  std::size_t bytes = 0;
  for (const Image& image : batch.images) {
    if (std::holds_alternative<JpegFile>(image.pixels)) bytes += row_stride(image.size) * image.size.height;
  }
  if (bytes == 0) return;
  if (!decoder_) decoder_.emplace(context_, library_folders_);
  reserve(context_, decoded_, bytes);
  std::vector<JpegDecoder::Job> files;
  auto next = decoded_.in<std::uint8_t>(context_);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const auto* file = std::get_if<JpegFile>(&batch.images[i].pixels);
    if (!file) continue;
    ImageJob& job = jobs[i];
    job.pixels = next;
    job.row_stride = row_stride(job.size);
    files.push_back({file->bytes, job.size, next, job.row_stride});
    next = next + job.row_stride * job.size.height;
  }
  decoder_->decode(files, batch.bgr);
}

void ImageUploader::upload(const ImageBatch& batch, int channels, std::span<ImageJob> jobs) {
  decode_jpegs(batch, jobs);
  const std::span<const Image> images = batch.images;
  std::vector<Piece> pieces;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < images.size(); ++i) {
    ImageJob& job = jobs[i];
    if (std::holds_alternative<JpegFile>(images[i].pixels)) continue;
    if (const auto* address = std::get_if<DevicePointer<const std::uint8_t>>(&images[i].pixels)) {
      job.pixels = *address;
      job.row_stride = images[i].row_stride;
      continue;
    }
    // Darknet's resize has no antialiasing, so most rows of a tall image are never read.
    job.paired_rows = job.size.height > 2 * job.fitted.size.height;
    job.row_stride = std::int64_t{job.size.width} * channels;
    const int rows = job.paired_rows ? 2 * job.fitted.size.height : job.size.height;
    const int rows_per_piece = static_cast<int>(ceil_div<std::int64_t>(kPieceBytes, job.row_stride));
    for (int row = 0; row < rows; row += rows_per_piece) {
      bytes = pieces.emplace_back(&images[i], &job, row, std::min(rows_per_piece, rows - row), bytes).end();
    }
  }
  reserve(context_, staging_, bytes);
  reserve(context_, pixels_, bytes);
  for (const Piece& piece : pieces) {
    if (piece.first_row == 0)
      jobs[piece.job - jobs.data()].pixels = pixels_.in<std::uint8_t>(context_) + piece.offset;
  }

  const bool threaded = bytes >= kMinBytesForThreads;
  const std::size_t pieces_per_copy = threaded ? pool().size() * kPiecesPerThread : 1;
  const std::span<std::byte> staging = staging_.host();
  for (std::size_t first = 0; first < pieces.size(); first += pieces_per_copy) {
    const auto group = std::span(pieces).subspan(first, std::min(pieces_per_copy, pieces.size() - first));
    if (threaded) {
      pool().for_each(std::ssize(group), [&](std::int64_t i, int) { group[i].copy_into(staging.data()); });
    } else {
      group[0].copy_into(staging.data());
    }
    const std::size_t offset = group[0].offset;
    cuda::upload(context_, staging.subspan(offset, group.back().end() - offset),
                 pixels_.in(context_) + offset);
  }
}

}  // namespace duskdet::cuda
