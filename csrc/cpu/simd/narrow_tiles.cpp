// The matrix product of bytes or of bf16 on AMX.
//
// A tile's windows must lie evenly apart. So the block counts as rows of `pitch` places, and the places after
// a row's last window are computed too, and thrown away. Where the input's rows allow it, a tile runs on from
// one row into the next; otherwise the pitch is a whole number of tiles.
//
// On light layers the epilogue takes longer than the products. The vector units therefore finish one batch of
// places, a few at each step, while the tiles multiply the next.
#include "cpu/simd/narrow_epilogue.h"
#include "cpu/simd/tiles.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr std::ptrdiff_t kLineBytes = 64;
constexpr std::ptrdiff_t kMaxPanelInL1 = 24 << 10;

int pitch_of(const NarrowGemm& call) {
  const int whole_tiles = (call.width + kLanes - 1) / kLanes * kLanes;
  const std::ptrdiff_t places = call.y_step / call.x_step;
  const bool runs_on = call.y_step % call.x_step == 0 && call.width <= places && places < whole_tiles;
  return runs_on ? static_cast<int>(places) : whole_tiles;
}

template <class Sums, int kVectors>
class TileProduct {
 public:
  explicit TileProduct(const NarrowGemm& call)
      : call_(call),
        pitch_(pitch_of(call)),
        places_((call.height - 1) * pitch_ + call.width),
        batch_places_(call.epilogue.pool ? kLanes : 2 * kLanes),
        batch_steps_(call.runs * call.words / call.tile_words * ((kVectors + 1) / 2) *
                     (call.epilogue.pool ? 2 : 1)),
        steps_((places_ + batch_places_ - 1) / batch_places_ * batch_steps_),
        places_per_step_((batch_places_ + batch_steps_ - 1) / batch_steps_),
        strip_bytes_(std::ptrdiff_t{call.runs} * call.words * sizeof(Sums)),
        next_b_(call.next_b),
        next_b_step_(call.next_b ? (kVectors * strip_bytes_ / kLineBytes + steps_ - 1) / steps_ * kLineBytes
                                 : 0),
        next_b_end_(call.next_b ? call.next_b + kVectors * strip_bytes_ : nullptr),
        list_(call.prefetch, steps_),
        output_(call.epilogue, kVectors, kTileSums),
        tiles_(call.tile_words) {}

  void run() {
    Sums buffers[2][kPooled * kTileSums];
    for (int first = 0, turn = 0; first < places_; first += batch_places_, turn ^= 1) {
      Sums* const sums = buffers[turn];
      const std::byte* const a = window_at(first);
      if (call_.epilogue.pool) {
        const std::ptrdiff_t right = call_.x_step / 2, below = call_.y_step / 2;
        multiply<true>(a, a + right, sums);
        multiply<true>(a + below, a + below + right, sums + 2 * kTileSums);
      } else if (first + kLanes < places_) {
        multiply<true>(a, window_at(first + kLanes), sums);
      } else {
        multiply<false>(a, a, sums);
      }
      finish(waiting_);
      waiting_sums_ = sums;
      waiting_ = min(batch_places_, places_ - first);
    }
    finish(waiting_);
  }

 private:
  static constexpr int kTileSums = kLanes * kVectors;  // Of one tile's windows.

  const std::byte* window_at(int place) const {
    return call_.a + place / pitch_ * call_.y_step + place % pitch_ * call_.x_step;
  }

  // With kTall there are two tiles of windows, and else only the upper one.
  template <bool kTall>
  void multiply(const std::byte* upper, const std::byte* lower, Sums* sums) {
    for (int j = 0; j + 1 < kVectors; j += 2) multiply_block<kTall, true>(upper, lower, j, sums);
    if constexpr (kVectors % 2 == 1) multiply_block<kTall, false>(upper, lower, kVectors - 1, sums);
  }

  // With kWide it takes two vectors of columns from `vector` on, and else one.
  template <bool kTall, bool kWide>
  void multiply_block(const std::byte* upper, const std::byte* lower, int vector, Sums* sums) {
    tiles_.clear<0>();
    if (kWide) tiles_.clear<1>();
    if (kTall) tiles_.clear<2>();
    if (kTall && kWide) tiles_.clear<3>();
    const std::ptrdiff_t a_stride = call_.x_step, a_step = call_.tile_words * kWordBytes,
                         b_step = call_.tile_words * sizeof(Sums);
    const bool streams = kVectors * strip_bytes_ > kMaxPanelInL1;
    const std::byte* b = call_.b + vector * strip_bytes_;
    for (int run = 0; run < call_.runs; ++run) {
      std::ptrdiff_t k = call_.run_offsets[run];
      for (const std::ptrdiff_t end = k + call_.words * kWordBytes; k < end; k += a_step, b += b_step) {
        tiles_.load<4>(upper + k, a_stride);
        load_b<6>(b, streams);
        tiles_.add_product<Sums, 0, 4, 6>();
        if (kWide) load_b<7>(b + strip_bytes_, streams), tiles_.add_product<Sums, 1, 4, 7>();
        if (kTall) tiles_.load<5>(lower + k, a_stride), tiles_.add_product<Sums, 2, 5, 6>();
        if (kTall && kWide) tiles_.add_product<Sums, 3, 5, 7>();
        prefetch();
        finish(min(places_per_step_, waiting_));
      }
    }
    constexpr std::ptrdiff_t kStride = kVectors * sizeof(Sums);
    tiles_.store<0>(sums + vector, kStride);
    if (kWide) tiles_.store<1>(sums + vector + 1, kStride);
    if (kTall) tiles_.store<2>(sums + kTileSums + vector, kStride);
    if (kTall && kWide) tiles_.store<3>(sums + kTileSums + vector + 1, kStride);
  }

  template <int kTile>
  DUSKDET_INLINE void load_b(const std::byte* b, bool streams) {
    streams ? tiles_.stream<kTile>(b, sizeof(Sums)) : tiles_.load<kTile>(b, sizeof(Sums));
  }

  DUSKDET_INLINE void prefetch() {
    const std::byte* line = next_b_;
    next_b_ += min(next_b_step_, next_b_end_ - next_b_);
    for (; line < next_b_; line += kLineBytes) __builtin_prefetch(line, 0, 2);
    list_.fetch_share();
  }

  // Runs the epilogue on so many of the places that wait for it.
  DUSKDET_INLINE void finish(int places) {
    for (waiting_ -= places; places > 0;) {
      const bool is_window = x_ < call_.width;
      const int count = min(places, (is_window ? call_.width : pitch_) - x_);
      if (is_window) output_.write(waiting_sums_, count);
      waiting_sums_ += count * kVectors;
      x_ = x_ + count == pitch_ ? 0 : x_ + count;
      places -= count;
    }
  }

  const NarrowGemm& call_;
  const int pitch_, places_, batch_places_, batch_steps_, steps_, places_per_step_;
  const std::ptrdiff_t strip_bytes_;  // Of B, for one vector of columns.
  const std::byte* next_b_;
  const std::ptrdiff_t next_b_step_;
  const std::byte* const next_b_end_;
  ListFetcher list_;
  OutputWriter<Sums, kVectors> output_;
  const Sums* waiting_sums_ = nullptr;
  int waiting_ = 0, x_ = 0;  // The places whose sums are ready, and the first one's place in its row.
  Tiles tiles_;
};

template <class Sums>
void multiply(const NarrowGemm& call) {
  with_vectors(call.columns, [&](auto vectors) { TileProduct<Sums, decltype(vectors)::value>(call).run(); });
}

}  // namespace

void gemm_int8_on_tiles(const NarrowGemm& call) { multiply<Integers>(call); }
void gemm_bf16_on_tiles(const NarrowGemm& call) { multiply<Vector>(call); }

}  // namespace duskdet::cpu::DUSKDET_ISA
