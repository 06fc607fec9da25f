#include "core/os/process.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <set>

namespace duskdet {
namespace {

class ForkWatch {
 public:
  // Never destroyed: a fork may come while the process exits.
  static ForkWatch& instance() {
    static ForkWatch& watch = *new ForkWatch;
    return watch;
  }

  int generation() const { return generation_.load(std::memory_order_relaxed); }

  void add(ForkSafeMutex* mutex) {
    const std::lock_guard lock(registry_);
    mutexes_.insert(mutex);
  }

  void remove(ForkSafeMutex* mutex) {
    const std::lock_guard lock(registry_);
    mutexes_.erase(mutex);
  }

 private:
  ForkWatch() {
    pthread_atfork([] { instance().lock_all(); }, [] { instance().unlock_all(); },
                   [] {
                     ++instance().generation_;
                     instance().unlock_all();
                   });
  }

  void lock_all() {
    registry_.lock();
    for (ForkSafeMutex* mutex : mutexes_) mutex->lock();
  }

  void unlock_all() {
    for (ForkSafeMutex* mutex : mutexes_) mutex->unlock();
    registry_.unlock();
  }

  std::atomic<int> generation_{0};
  std::mutex registry_;
  std::set<ForkSafeMutex*> mutexes_;
};

}  // namespace

int process_id() { return getpid(); }

std::string host_name() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

int fork_generation() { return ForkWatch::instance().generation(); }

ForkSafeMutex::ForkSafeMutex() { ForkWatch::instance().add(this); }

ForkSafeMutex::~ForkSafeMutex() { ForkWatch::instance().remove(this); }

}  // namespace duskdet
