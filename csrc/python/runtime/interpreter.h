// The GIL, threads that Python did not start, and shutdown.
//
// Before 3.14, a daemon thread that asks for the GIL during shutdown is ended with pthread_exit,
// which unwinds C++ frames with no GIL held. The first of our frames to notice parks the thread for
// good, as later Pythons do themselves.
#pragma once

#include <atomic>

#include "python/runtime/cpython_private.h"

// For caches that the GIL guards where there is one.
#if defined(Py_GIL_DISABLED)
#define FASTDISPATCH_GUARDED_BY_GIL thread_local
#else
#define FASTDISPATCH_GUARDED_BY_GIL
#endif

namespace fastdispatch::python {

inline constinit std::atomic<bool> is_exiting{false};

/// Registered with atexit, and so called before any thread is abandoned.
void begin_exit();
void reset_after_fork() noexcept;

/// Never returns in a thread that shutdown is unwinding.
void park_if_abandoned() noexcept;

void decref_last(PyObject* object) noexcept;

FASTDISPATCH_INLINE void decref(PyObject* object) noexcept {
#if PY_VERSION_HEX < 0x030E0000
  if (is_exiting.load(std::memory_order_relaxed) || Py_REFCNT(object) == 1)
    return decref_last(object);
#endif
  Py_DECREF(object);
}

bool holds_gil() noexcept;

/// Never waits for the GIL, whose holder may be waiting for this thread. A thread without it leaves
/// the object for one that has it.
void decref_from_any_thread(PyObject* object) noexcept;

struct Deferred {
  PyObject* object;
  Deferred* next;
};

inline constinit std::atomic<Deferred*> deferred{nullptr};

void drop_deferred() noexcept;

/// Drops what such threads left.
FASTDISPATCH_INLINE void drain_decrefs() noexcept {
  if (deferred.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
    drop_deferred();
}

/// Takes the GIL, unless the thread has it. In a thread that Python does not know, it throws
/// DispatchError once Python is shutting down.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  bool was_taken_back_ = false;  // by a thread that had given it up
  bool was_taken_ = false;
  PyGILState_STATE state_{};
};

class WithoutGil {
 public:
  WithoutGil() noexcept : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* thread_;
};

}  // namespace fastdispatch::python
