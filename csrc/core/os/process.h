// Surviving fork().
#pragma once

#include <mutex>

namespace duskdet {

// Grows by one in the child of each fork. Threads, locks and GPU contexts from an earlier generation are
// dead.
int fork_generation();

// A mutex that every fork waits for, so that a child never inherits it locked, nor what it guards half
// changed.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace duskdet
