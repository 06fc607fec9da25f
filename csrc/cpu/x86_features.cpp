// CPUID is read here because __builtin_cpu_supports depends on the compiler's run-time library. zig's reports
// no feature at all, and Clang's before 19 lacks AMX.
#include "cpu/x86_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace duskdet::cpu {
namespace {

#if defined(__x86_64__)
struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// Zeros, for a leaf that the processor lacks.
Leaf cpuid(unsigned leaf, unsigned subleaf = 0) {
  Leaf values;
  __get_cpuid_count(leaf, subleaf, &values.eax, &values.ebx, &values.ecx, &values.edx);
  return values;
}

// XCR0: the kinds of register that the system saves when it switches threads.
unsigned saved_registers() {
  unsigned low = 0, high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

X86Features read_features() {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  // The compilers' headers spell these differently.
  constexpr unsigned kAmxBf16 = 1 << 22, kAmxTile = 1 << 24, kAmxInt8 = 1 << 25, kAvxVnni = 1 << 4;
  const Leaf basic = cpuid(1), extended = cpuid(7);
  const unsigned saved = basic.ecx & bit_OSXSAVE ? saved_registers() : 0;
  X86Features has;
  has.avx2 =
      has_all(saved, kYmmState) && has_all(basic.ecx, bit_AVX | bit_FMA) && has_all(extended.ebx, bit_AVX2);
  has.avx512 = has.avx2 && has_all(saved, kZmmState) &&
               has_all(extended.ebx, bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ);
  has.avx512_bf16 = has.avx512 && extended.eax >= 1 && has_all(cpuid(7, 1).eax, bit_AVX512BF16);
  has.avx_vnni = has.avx2 && extended.eax >= 1 && has_all(cpuid(7, 1).eax, kAvxVnni);
  has.avx512_vnni = has.avx512 && has_all(extended.ecx, bit_AVX512VNNI);
  has.amx = has.avx512_bf16 && has.avx512_vnni && has_all(extended.edx, kAmxBf16 | kAmxTile | kAmxInt8);
  has.is_amd = cpuid(0).ebx == signature_AMD_ebx;
  return has;
}
#else
X86Features read_features() { return {}; }
#endif

}  // namespace

const X86Features& x86_features() {
  static const X86Features features = read_features();
  return features;
}

}  // namespace duskdet::cpu
