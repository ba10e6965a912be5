// Switches layers on and off: for a scope of one thread, or for the process.
#pragma once

#include "fastdispatch/detail/thread_state.h"
#include "fastdispatch/key.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

/// Turns layers on, and sets the backend of calls whose arguments carry none. Guards belong to the
/// thread and must nest strictly.
class [[nodiscard]] IncludeGuard {
 public:
  template <class... Keys>
  FASTDISPATCH_INLINE explicit IncludeGuard(const Keys&... keys) {
    const detail::Word word = detail::word_of(KeySet(keys...));
    const detail::Word layers = word & detail::kLayerMask;
    if ((word & detail::kBackendMask) != 0) {
      state_.cpp.included &= ~detail::kBackendMask;
      state_.cpp.backend_serial = state_.python.backend_serial;
    }
    state_.cpp.included |= word;
    state_.cpp.excluded &= ~layers;
    revived_ = state_.handlers.off & layers;
    state_.handlers.off &= ~layers;
  }
  IncludeGuard(const IncludeGuard&) = delete;
  IncludeGuard& operator=(const IncludeGuard&) = delete;

  FASTDISPATCH_INLINE ~IncludeGuard() {
    state_.cpp = saved_;
    state_.handlers.off |= revived_;
  }

 private:
  detail::ThreadState& state_ = detail::thread_state();
  detail::Guards saved_ = state_.cpp;
  detail::Word revived_;
};

/// Turns layers off, whatever turned them on. Throws ValueError for a backend.
class [[nodiscard]] ExcludeGuard {
 public:
  template <class... Layers>
  FASTDISPATCH_INLINE explicit ExcludeGuard(const Layers&... layers) {
    const detail::Word word = detail::word_of(KeySet(layers...));
    if ((word & detail::kBackendMask) != 0) [[unlikely]]
      detail::throw_not_a_layer(word, "exclude");
    state_.cpp.excluded = saved_ | word;
  }
  ExcludeGuard(const ExcludeGuard&) = delete;
  ExcludeGuard& operator=(const ExcludeGuard&) = delete;

  FASTDISPATCH_INLINE ~ExcludeGuard() { state_.cpp.excluded = saved_; }

 private:
  detail::ThreadState& state_ = detail::thread_state();
  detail::Word saved_ = state_.cpp.excluded;
};

struct LocalKeys {
  KeySet included;
  KeySet excluded;
};

/// What this thread's guards, of both languages, add up to.
FASTDISPATCH_API LocalKeys local_keys() noexcept;

/// Turns a layer on in every thread, and takes that back.
FASTDISPATCH_API void enable(detail::KeyArgument layer);
FASTDISPATCH_API void disable(detail::KeyArgument layer);

/// Brings this thread's copy of Python's guards up to date. An extension's own function calls it
/// first if asyncio may have switched tasks. It does nothing in a thread that does not hold the
/// GIL.
FASTDISPATCH_API void sync_python_state();

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
