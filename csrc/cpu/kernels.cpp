// Chooses an instruction set at run time.
#include "cpu/kernels.h"

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/os/processors.h"
#include "cpu/x86_features.h"
#include "math/activation.h"
#include "runtime/devices.h"

namespace duskdet::cpu {

// clang-format off
namespace portable { extern const KernelSet kKernels; }
namespace neon { extern const KernelSet kKernels; }
namespace avx2 { extern const KernelSet kKernels; }
namespace avx512 { extern const KernelSet kKernels, kAmxKernels; }
// clang-format on

namespace {

struct Candidate {
  InstructionSet set;
  const KernelSet* kernels;
  bool (*usable)();
};

// Best first.
constexpr std::array kCandidates = {
#if defined(__x86_64__)
    Candidate{InstructionSet::kAvx512, &avx512::kKernels, [] { return x86_features().avx512; }},
    Candidate{InstructionSet::kAvx2, &avx2::kKernels, [] { return x86_features().avx2; }},
#elif defined(__aarch64__)
    Candidate{InstructionSet::kNeon, &neon::kKernels, [] { return true; }},
#endif
    Candidate{InstructionSet::kPortable, &portable::kKernels, [] { return true; }},
};

}  // namespace

std::string_view name_of(InstructionSet set) {
  constexpr std::array kNames = {"portable", "neon", "avx2", "avx512"};
  return kNames[static_cast<std::size_t>(set)];
}

InstructionSet choose_instruction_set(std::string_view name) {
  std::string choices;
  bool known = false;
  for (const Candidate& candidate : kCandidates) {
    const bool wanted = name.empty() || name == name_of(candidate.set);
    if (wanted && candidate.usable()) return candidate.set;
    if (candidate.usable()) choices += text(name_of(candidate.set), ", ");
    known |= wanted;
  }
  const std::string remedy = text(" Choose from ", choices, "reference.");
  if (known) throw DeviceError(text("this processor cannot run the ", name, " kernels.", remedy));
  throw ArgumentError(text("there are no CPU kernels called '", name, "'.", remedy));
}

bool has_bf16(InstructionSet set) { return set == InstructionSet::kAvx512 && x86_features().avx512_bf16; }

bool has_int8(InstructionSet set) {
  return (set == InstructionSet::kAvx512 && x86_features().avx512_vnni) ||
         (set == InstructionSet::kAvx2 && x86_features().avx_vnni) ||
         (set == InstructionSet::kNeon && has_arm_dot_product());
}

bool has_fast_l3() { return x86_features().is_amd; }

const KernelSet& kernels_for(InstructionSet set) {
  return *std::ranges::find(kCandidates, set, &Candidate::set)->kernels;
}

const KernelSet* amx_kernels() {
#if defined(__x86_64__)
  if (x86_features().amx && request_amx_permission()) return &avx512::kAmxKernels;
#endif
  return nullptr;
}

void activate_values(Activation activation, float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] = activate(activation, values[i]);
}

}  // namespace duskdet::cpu

namespace duskdet {

std::vector<std::string> built_instruction_sets() {
  std::vector<std::string> names;
  for (const auto& candidate : cpu::kCandidates) names.emplace_back(name_of(candidate.set));
  return names;
}

std::vector<std::string> usable_instruction_sets() {
  std::vector<std::string> names;
  for (const auto& candidate : cpu::kCandidates) {
    if (candidate.usable()) names.emplace_back(name_of(candidate.set));
  }
  return names;
}

}  // namespace duskdet
