#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace duskdet::bindings {

// Releases the GIL while it lives. Once the interpreter is shutting down, CPython before 3.14 ends a daemon
// thread that asks for the GIL by unwinding its stack, which aborts the process in pybind11's own guard. Such
// a thread is parked instead, as later versions do.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;

  ~WithoutGil() noexcept(false) {
    ParkOnUnwind park;
    PyEval_RestoreThread(state_);
    park.armed = false;
  }

 private:
  struct ParkOnUnwind {
    bool armed = true;

    ~ParkOnUnwind() {
      while (armed) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  };

  PyThreadState* state_;
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

using ReleaseGil = pybind11::call_guard<WithoutGil>;

}  // namespace duskdet::bindings
