#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/thread_pool.h"
#include "cpu/convolution/prefetch_list.h"
#include "cpu/kernels.h"
#include "cpu/program/buffer.h"

namespace duskdet::cpu {

// While it lives, this thread treats subnormal floats as zero. They are far below any tolerance, and cost
// some processors a hundred cycles each.
class FlushSubnormals {
 public:
#if defined(__x86_64__)
  FlushSubnormals() : saved_(__builtin_ia32_stmxcsr()) { __builtin_ia32_ldmxcsr(saved_ | kFlushBits); }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  unsigned saved_;
#elif defined(__aarch64__)
  FlushSubnormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    set_control(saved_ | kFlushBit);
  }
  ~FlushSubnormals() { set_control(saved_); }

 private:
  static void set_control(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

  static constexpr std::uint64_t kFlushBit = 1 << 24;
  std::uint64_t saved_;
#endif
};

// What tuned kernels run on: an instruction set, a pool of threads, and scratch memory for each thread.
class Workspace {
 public:
  Workspace(const KernelSet& kernels, ThreadPool& pool)
      : kernels_(kernels), pool_(pool), prefetch_lists_(pool.size()) {}

  const KernelSet& kernels() const { return kernels_; }
  ThreadPool& pool() const { return pool_; }
  int threads() const { return pool_.size(); }
  std::size_t bytes() const { return scratch_.size() * sizeof(float); }

  PrefetchList& prefetch_list(int thread) { return prefetch_lists_[thread]; }

  // It moves, and loses its values, only when a loop asks for more than any before it.
  float* scratch(int thread) const { return scratch_.data() + thread * share_; }

  // Calls body(task, thread, scratch). A thread's `scratch_floats` keep their values from one task to its
  // next.
  template <class Body>
  void for_each(std::int64_t tasks, std::size_t scratch_floats, const Body& body) {
    if (scratch_floats > share_) {
      const std::size_t share = round_up(scratch_floats, kPageFloats);
      share_ = 0;
      scratch_ = {};
      scratch_ = Buffer(share * threads());
      share_ = share;
    }
    pool_.for_each(tasks, [&](std::int64_t task, int thread) {
      [[maybe_unused]] const FlushSubnormals flush;
      body(task, thread, scratch(thread));
    });
  }

 private:
  static constexpr std::size_t kPageFloats = 1024;

  const KernelSet& kernels_;
  ThreadPool& pool_;
  Buffer scratch_;
  std::size_t share_ = 0;
  std::vector<PrefetchList> prefetch_lists_;
};

}  // namespace duskdet::cpu
