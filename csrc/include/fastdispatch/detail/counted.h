// Intrusive reference counts, which keep every handle the size of one pointer.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

class FASTDISPATCH_VISIBLE Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

  void retain() const noexcept { count_.fetch_add(1, std::memory_order_relaxed); }

  void release() const noexcept {
    // A sole owner races with nobody, so it skips the locked instruction.
    if (use_count() == 1 || count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

  std::size_t use_count() const noexcept { return count_.load(std::memory_order_acquire); }

 protected:
  virtual void destroy() const noexcept { delete this; }

 private:
  mutable std::atomic<std::size_t> count_{1};
};

template <class T>
class CountedPtr {
 public:
  constexpr CountedPtr() noexcept = default;
  CountedPtr(const CountedPtr& other) noexcept : pointer_(other.pointer_) {
    if (pointer_) pointer_->retain();
  }
  CountedPtr(CountedPtr&& other) noexcept : pointer_(other.detach()) {}
  CountedPtr& operator=(CountedPtr other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~CountedPtr() {
    if (pointer_) pointer_->release();
  }

  /// Takes over a reference that the caller owns.
  static CountedPtr adopt(T* pointer) noexcept {
    CountedPtr result;
    result.pointer_ = pointer;
    return result;
  }

  static CountedPtr share(T* pointer) noexcept {
    pointer->retain();
    return adopt(pointer);
  }

  T* get() const noexcept { return pointer_; }
  T* operator->() const noexcept { return pointer_; }
  T& operator*() const noexcept { return *pointer_; }
  T* detach() noexcept { return std::exchange(pointer_, nullptr); }
  explicit operator bool() const noexcept { return pointer_ != nullptr; }

 private:
  T* pointer_ = nullptr;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
