#include "core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/os/process.h"
#include "core/os/processors.h"
#include "core/portable.h"

namespace duskdet {
namespace {

// Longer than the gap between two layers, shorter than anyone notices as idle load.
constexpr std::chrono::microseconds kSpinTime{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (holds()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

int default_thread_count() { return usable_processor_count(); }

// A loop is open while `epoch_` is odd. A worker enters by raising `busy_` and then checking that the loop is
// still open, so the caller never waits for a worker that has not woken.
class ThreadPool::Workers {
 public:
  explicit Workers(int size) : shares_(size) {
    try {
      for (int thread = 1; thread < size; ++thread)
        threads_.emplace_back([this, thread] { worker_loop(thread); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ~Workers() { stop(); }

  bool belongs_to_this_process() const { return generation_ == fork_generation(); }

  void run(std::int64_t tasks, const void* closure, Call call) {
    const std::int64_t size = std::ssize(shares_);
    for (std::int64_t thread = 0; thread < size; ++thread) {
      shares_[thread].next.store(tasks * thread / size, std::memory_order_relaxed);
      shares_[thread].end = tasks * (thread + 1) / size;
    }
    closure_ = closure;
    call_ = call;
    ++epoch_;
    if (sleepers_ > 0) wake();
    work(0);
    ++epoch_;
    while (!spin_until([&] { return busy_ == 0; })) std::this_thread::yield();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct alignas(128) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  void worker_loop(int thread) {
    for (std::uint64_t last_epoch = 0; !stopping_;) {
      std::uint64_t epoch = 0;
      const auto called = [&] {
        epoch = epoch_;
        return (epoch % 2 == 1 && epoch != last_epoch) || stopping_;
      };
      if (!spin_until(called)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wakeup_.wait(lock, called);
        --sleepers_;
      }
      ++busy_;
      if (epoch_ == epoch && !stopping_) work(thread);
      --busy_;
      last_epoch = epoch;
    }
  }

  void work(int thread) {
    try {
      for (std::size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(thread + i) % shares_.size()];
        for (std::int64_t task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
          call_(closure_, task, thread);
        }
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    wakeup_.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake();
    for (std::thread& worker : threads_) worker.join();
  }

  const int generation_ = fork_generation();
  std::vector<Share> shares_;
  const void* closure_ = nullptr;
  Call call_ = nullptr;
  alignas(128) std::atomic<std::uint64_t> epoch_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int> busy_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wakeup_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int threads) : size_(threads > 0 ? threads : default_thread_count()) {}

ThreadPool::~ThreadPool() { abandon_workers_of_parent(); }

// The parent's threads do not exist in a child, so they cannot be joined and are left behind.
void ThreadPool::abandon_workers_of_parent() {
  if (workers_ && !workers_->belongs_to_this_process()) static_cast<void>(workers_.release());
}

void ThreadPool::run(std::int64_t tasks, const void* closure, Call call) {
  if (size_ == 1 || tasks <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) call(closure, task, 0);
    return;
  }
  abandon_workers_of_parent();
  if (!workers_) workers_ = std::make_unique<Workers>(size_);
  workers_->run(tasks, closure, call);
}

}  // namespace duskdet
