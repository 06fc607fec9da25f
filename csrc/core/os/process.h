// Who this process is, and surviving fork().
#pragma once

#include <mutex>
#include <string>

namespace duskdet {

int process_id();
std::string host_name();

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
