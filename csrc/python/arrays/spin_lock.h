// A lock that costs two instructions while no other thread wants it.
#pragma once

#include <atomic>
#include <thread>

namespace fastdispatch::python {

/// Held briefly, and never while Python code runs.
class SpinLock {
 public:
  explicit SpinLock(std::atomic<bool>& is_locked) noexcept : is_locked_(is_locked) {
    while (is_locked_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;
  ~SpinLock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_locked_;
};

}  // namespace fastdispatch::python
