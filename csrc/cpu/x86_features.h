// What an x86 processor, and the system on it, can run.
#pragma once

namespace duskdet::cpu {

struct X86Features {
  bool avx2 = false;    // with FMA
  bool avx512 = false;  // F, VL, BW and DQ
  bool avx512_bf16 = false;
  bool avx_vnni = false, avx512_vnni = false;
  bool amx = false;  // for bf16 and bytes; the system must still permit it
  bool is_amd = false;
};

// All are false on another architecture.
const X86Features& x86_features();

}  // namespace duskdet::cpu
