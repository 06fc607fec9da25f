// Hopper's asynchronous instructions: barriers in shared memory, bulk copies, clusters and wgmma. Only code
// that is compiled for sm_90a may call them. Shared memory is named by its 32-bit addresses throughout.
#pragma once

#include <cuda.h>

#include "device/mma.cuh"

namespace duskdet::cuda::hopper {

// A phase ends when the expected number of threads have arrived and the expected bytes have landed.
struct Barrier {
  std::uint32_t address;

  __device__ __forceinline__ void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ __forceinline__ void arrive_if(bool wanted) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address),
        "r"(int{wanted})
        : "memory");
  }
  __device__ __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  __device__ __forceinline__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// True in one lane of the warp.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t elected;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.u32 %0, 1, 0, chosen; }"
               : "=r"(elected));
  return elected;
}

// Addresses and sizes are multiples of 16.
__device__ __forceinline__ void copy_bulk(std::uint32_t target, DevicePointer<const std::byte> source,
                                          int bytes, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source.address()), "r"(bytes), "r"(arrived.address)
      : "memory");
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies the map's number of pixels, walking its bounding box from `first`, each moved by (`right`, `down`).
__device__ __forceinline__ void copy_pixels(std::uint32_t target, const CUtensorMap& map, int channel,
                                            Position first, std::uint16_t right, std::uint16_t down,
                                            Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(target),
      "l"(&map), "r"(channel), "r"(first.x), "r"(first.y), "r"(first.image), "r"(arrived.address), "h"(right),
      "h"(down)
      : "memory");
}

// Every thread of the cluster takes part. It orders no memory but the initialisation of barriers, and so is
// quick.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ __forceinline__ std::uint32_t in_block(int rank, std::uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// To another block of the cluster, whose barrier counts the 16 bytes.
#define DUSKDET_SEND(type, as)                                                          \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4." type    \
               " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),                         \
               as(four[0]), as(four[1]), as(four[2]), as(four[3]), "r"(arrived.address) \
               : "memory")
__device__ __forceinline__ void send(std::uint32_t address, const float* four, Barrier arrived) {
  DUSKDET_SEND("f32", "f");
}
__device__ __forceinline__ void send(std::uint32_t address, const int* four, Barrier arrived) {
  DUSKDET_SEND("s32", "r");
}
#undef DUSKDET_SEND

// wgmma counts shared memory in units of 16 bytes, from the start of the block's own.
__device__ __forceinline__ std::uint32_t in_matrix_units(std::uint32_t address) {
  return (address & 0x3ffff) / 16;
}

// One party's place in a ring of slots. Loaders count its memory in bytes, and warpgroups in wgmma's units.
class Ring {
 public:
  __device__ __forceinline__ Ring(std::uint32_t memory, int slot_size, int slots, std::uint32_t barriers)
      : memory_(memory), barriers_(barriers), slot_size_(slot_size), slots_(slots) {}

  __device__ __forceinline__ Ring in_units() const {
    return {in_matrix_units(memory_), slot_size_ / 16, slots_, barriers_};
  }

  __device__ __forceinline__ std::uint32_t slot() const { return memory_ + index_ * slot_size_; }
  __device__ __forceinline__ Barrier full() const { return {barriers_ + 16 * index_}; }
  __device__ __forceinline__ Barrier empty() const { return {barriers_ + 16 * index_ + 8}; }
  __device__ __forceinline__ void wait_until_full() const { full().wait(lap_); }
  __device__ __forceinline__ void wait_until_empty() const { empty().wait(lap_ ^ 1); }

  __device__ __forceinline__ void advance() {
    if (++index_ < slots_) return;
    index_ = 0;
    lap_ ^= 1;
  }
  __device__ __forceinline__ void rewind() { index_ = lap_ = 0; }

 private:
  std::uint32_t memory_, barriers_;
  int slot_size_, slots_, index_ = 0, lap_ = 0;
};

// Describes swizzled rows of kRowBytes to wgmma. The swizzle is a function of the address, so a matrix may
// begin at any row of what a copy has laid down.
template <int kRowBytes>
__device__ __forceinline__ std::uint64_t describe_rows(std::uint32_t first_unit) {
  constexpr std::uint64_t kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr std::uint64_t kBetweenEightRows = 8 * kRowBytes / 16;
  return kSwizzle << 62 | kBetweenEightRows << 32 | first_unit;
}

// For a transposed operand, whose rows are summed over. A row is as wide as one panel, and the operand goes
// on in further panels, `panel_units` apart.
template <int kRowBytes>
__device__ __forceinline__ std::uint64_t describe_panels(std::uint32_t first_unit,
                                                         std::uint32_t panel_units) {
  return describe_rows<kRowBytes>(panel_units << 16 | first_unit);
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kLeftInFlight>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeftInFlight) : "memory");
}

// Keeps the compiler from moving a use of `sum` across this point.
__device__ __forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__device__ __forceinline__ void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

#define DUSKDET_SUMS_4(as, i) as(sum(i)), as(sum(i + 1)), as(sum(i + 2)), as(sum(i + 3))
#define DUSKDET_SUMS_16(as, i) \
  DUSKDET_SUMS_4(as, i), DUSKDET_SUMS_4(as, i + 4), DUSKDET_SUMS_4(as, i + 8), DUSKDET_SUMS_4(as, i + 12)
#define DUSKDET_SUMS_32(as, i) DUSKDET_SUMS_16(as, i), DUSKDET_SUMS_16(as, i + 16)
#define DUSKDET_SUMS_48(as, i) DUSKDET_SUMS_32(as, i), DUSKDET_SUMS_16(as, i + 32)
#define DUSKDET_SUMS_64(as, i) DUSKDET_SUMS_32(as, i), DUSKDET_SUMS_32(as, i + 32)
#define DUSKDET_SUMS_96(as, i) DUSKDET_SUMS_64(as, i), DUSKDET_SUMS_32(as, i + 64)
#define DUSKDET_SUMS_128(as, i) DUSKDET_SUMS_64(as, i), DUSKDET_SUMS_64(as, i + 64)
#define DUSKDET_TEN(tens)                                                                                   \
  "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens \
  "8,%" #tens "9,"
#define DUSKDET_THIRTY(a, b, c) DUSKDET_TEN(a) DUSKDET_TEN(b) DUSKDET_TEN(c)
#define DUSKDET_WGMMA_AS(columns, types, sums, rest, operands, as, ...)                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" sums "}, " rest ";" \
               : operands(as, 0)                                                           \
               : __VA_ARGS__)
#define DUSKDET_WGMMA_16_BIT(columns, ...)                        \
  if constexpr (kColumns == columns && std::is_same_v<T, Half>) { \
    DUSKDET_WGMMA_AS(columns, "k16.f32.f16.f16", __VA_ARGS__);    \
  } else if constexpr (kColumns == columns) {                     \
    DUSKDET_WGMMA_AS(columns, "k16.f32.bf16.bf16", __VA_ARGS__);  \
  }
#define DUSKDET_WGMMA(columns, sums, matrices, transposed, operands)                                       \
  if constexpr (kColumns == columns && std::is_same_v<T, Byte>) {                                          \
    DUSKDET_WGMMA_AS(columns, "k32.s32.u8.s8", sums, matrices ", 1", operands, "+r", "l"(a), "l"(b));      \
  } else {                                                                                                 \
    DUSKDET_WGMMA_16_BIT(columns, sums, matrices ", 1, 1, 1, " transposed ", " transposed, operands, "+f", \
                         "l"(a), "l"(b), "n"(int{kTransposed}))                                            \
  }

// Starts sums (64 x kColumns) += a b', whose rows have 32 bytes. `sum(i)` is the thread's i-th accumulator.
// If T is Byte, the bytes of `b` are signed.
template <class T, int kColumns, bool kTransposed = false, class Sums>
__device__ __forceinline__ void multiply_add(const Sums& sum, std::uint64_t a, std::uint64_t b) {
  DUSKDET_WGMMA(32, DUSKDET_TEN() "%10,%11,%12,%13,%14,%15", "%16, %17", "%18", DUSKDET_SUMS_16)
  DUSKDET_WGMMA(64, DUSKDET_THIRTY(, 1, 2) "%30,%31", "%32, %33", "%34", DUSKDET_SUMS_32)
  DUSKDET_WGMMA(96, DUSKDET_THIRTY(, 1, 2) DUSKDET_TEN(3) "%40,%41,%42,%43,%44,%45,%46,%47", "%48, %49",
                "%50", DUSKDET_SUMS_48)
  DUSKDET_WGMMA(128, DUSKDET_THIRTY(, 1, 2) DUSKDET_THIRTY(3, 4, 5) "%60,%61,%62,%63", "%64, %65", "%66",
                DUSKDET_SUMS_64)
  DUSKDET_WGMMA(
      192, DUSKDET_THIRTY(, 1, 2) DUSKDET_THIRTY(3, 4, 5) DUSKDET_THIRTY(6, 7, 8) "%90,%91,%92,%93,%94,%95",
      "%96, %97", "%98", DUSKDET_SUMS_96)
  DUSKDET_WGMMA(256,
                DUSKDET_THIRTY(, 1, 2) DUSKDET_THIRTY(3, 4, 5) DUSKDET_THIRTY(6, 7, 8)
                    DUSKDET_THIRTY(9, 10, 11) "%120,%121,%122,%123,%124,%125,%126,%127",
                "%128, %129", "%130", DUSKDET_SUMS_128)
}

// The same with `a` in registers, in the order of mma.m16n8k16.
template <class T, int kColumns, class Sums>
__device__ __forceinline__ void multiply_add(const Sums& sum, uint4 a, std::uint64_t b) {
  static_assert(kColumns == 32);
  DUSKDET_WGMMA_16_BIT(32, DUSKDET_TEN() "%10,%11,%12,%13,%14,%15", "{%16,%17,%18,%19}, %20, 1, 1, 1, 0",
                       DUSKDET_SUMS_16, "+f", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
}

#undef DUSKDET_WGMMA
#undef DUSKDET_WGMMA_16_BIT
#undef DUSKDET_WGMMA_AS
#undef DUSKDET_THIRTY
#undef DUSKDET_TEN
#undef DUSKDET_SUMS_128
#undef DUSKDET_SUMS_96
#undef DUSKDET_SUMS_64
#undef DUSKDET_SUMS_48
#undef DUSKDET_SUMS_32
#undef DUSKDET_SUMS_16
#undef DUSKDET_SUMS_4

}  // namespace duskdet::cuda::hopper
