// What the library needs from the operating system for threads.
#pragma once

#include <cstdint>

#include "fastdispatch/detail/stack_range.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Makes every thread of the process run a full fence. It pairs with reader_fence.
void writer_fence() noexcept;

/// Runs `release(argument)` when this thread ends. There is one such function per process.
void at_thread_exit(void (*release)(void*), void* argument);

/// The end of this thread's stack, which is kept for raising an error in.
StackRange stack_reserve() noexcept;

/// The rest of it, or its first 8 MiB.
StackRange stack_room() noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
