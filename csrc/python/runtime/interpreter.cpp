#include "python/runtime/interpreter.h"

#include <chrono>
#include <new>
#include <thread>
#include <utility>

#include "fastdispatch/errors.h"

namespace fastdispatch::python {
namespace {

constinit std::atomic<unsigned long> exiting_thread{0};

/// Counts the threads that have found Python running and are about to use it without the GIL.
/// Shutdown waits for them.
class Visit {
 public:
  Visit() noexcept { ++count; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { --count; }

  static inline constinit std::atomic<int> count{0};
};

/// Runs something that may give the GIL up and ask for it again, from a function that cannot throw.
template <class Action>
void parking_on_unwind(const Action& action) noexcept {
  try {
    action();
  } catch (...) {
    park_if_abandoned();
  }
}

}  // namespace

void begin_exit() {
  exiting_thread = PyThread_get_thread_ident();
  is_exiting = true;
  if (Visit::count != 0) {
    const WithoutGil released;
    while (Visit::count != 0) std::this_thread::yield();
  }
  drain_decrefs();
}

void reset_after_fork() noexcept { Visit::count = 0; }

void park_if_abandoned() noexcept {
  if (!is_exiting || Py_IsFinalizing() == 0 || PyThread_get_thread_ident() == exiting_thread)
    return;
  while (true) std::this_thread::sleep_for(std::chrono::hours(24));
}

void decref_last(PyObject* object) noexcept {
  if (is_exiting.load(std::memory_order_relaxed)) park_if_abandoned();
  parking_on_unwind([&] { Py_DECREF(object); });
}

bool holds_gil() noexcept {
  const PyThreadState* const current = PyThreadState_GetUnchecked();
#if PY_VERSION_HEX >= 0x030C0000
  return current != nullptr;
#else
  // Here it is whichever thread holds the GIL.
  return current != nullptr && current == PyGILState_GetThisThreadState();
#endif
}

void decref_from_any_thread(PyObject* object) noexcept {
  if (holds_gil()) return decref(object);
  const Visit visit;
  if (is_exiting) return;
  auto* const entry = new (std::nothrow) Deferred{object, nullptr};
  if (entry == nullptr) return;
  Deferred* first = deferred.load();
  do {
    entry->next = first;
  } while (!deferred.compare_exchange_weak(first, entry));
  if (first != nullptr) return;
  Py_AddPendingCall(
      [](void*) {
        drain_decrefs();
        return 0;
      },
      nullptr);
}

void drop_deferred() noexcept {
  for (Deferred* rest = deferred.exchange(nullptr); rest != nullptr;) {
    decref(rest->object);
    delete std::exchange(rest, rest->next);
  }
}

WithGil::WithGil() {
  if (holds_gil()) return;
  if (PyThreadState* const own = PyGILState_GetThisThreadState()) {
    parking_on_unwind([&] { PyEval_RestoreThread(own); });
    was_taken_back_ = true;
    return;
  }
  {
    const Visit visit;
    if (!is_exiting) {
      state_ = PyGILState_Ensure();
      was_taken_ = true;
    }
  }
  if (!was_taken_) throw DispatchError("this call needs Python, which is shutting down");
  drain_decrefs();
}

WithGil::~WithGil() {
  if (is_exiting.load(std::memory_order_relaxed)) park_if_abandoned();
  if (was_taken_back_) PyEval_SaveThread();
  if (was_taken_) parking_on_unwind([&] { PyGILState_Release(state_); });
}

WithoutGil::~WithoutGil() {
  parking_on_unwind([&] { PyEval_RestoreThread(thread_); });
  drain_decrefs();
}

}  // namespace fastdispatch::python
