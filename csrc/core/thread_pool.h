#pragma once

#include <cstdint>
#include <memory>

namespace duskdet {

// The processors that this process may use: its affinity mask, capped by its container's CPU quota.
int default_thread_count();

// Runs loops on a fixed set of threads, the caller among them. Between loops they spin briefly, so that
// the next layer starts at once, and then sleep. In a forked child it starts new threads.
// One loop at a time: `for_each` is neither reentrant nor for several callers at once.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls body(task, thread) for each task in [0, tasks), with thread in [0, size()). Each thread starts with
  // its own contiguous share and then helps the others. An exception from a body is thrown here.
  template <class Body>
  void for_each(std::int64_t tasks, const Body& body) {
    run(tasks, &body, [](const void* closure, std::int64_t task, int thread) {
      (*static_cast<const Body*>(closure))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* closure, std::int64_t task, int thread);
  class Workers;

  void run(std::int64_t tasks, const void* closure, Call call);
  void abandon_workers_of_parent();

  int size_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace duskdet
