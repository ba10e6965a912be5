// What the library needs from the operating system for threads.
#pragma once

#include <cstdint>

#include "fastdispatch/detail/thread_state.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Makes every thread of the process run a full fence. It pairs with reader_fence.
void writer_fence() noexcept;

/// Runs `release(argument)` when this thread ends. There is one such function per process.
void at_thread_exit(void (*release)(void*), void* argument);

/// The end of a thread's stack that is kept for raising an error in.
struct StackReserve {
  /// A fiber's stack lies elsewhere, and is never taken for being used up.
  FASTDISPATCH_INLINE bool is_reached() const noexcept { return stack_address() - lowest < size; }

  std::uintptr_t lowest = 0;
  std::uintptr_t size = 0;
};

FASTDISPATCH_API StackReserve stack_reserve() noexcept;

/// For ThreadState::stack_floor.
std::uintptr_t stack_floor() noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
