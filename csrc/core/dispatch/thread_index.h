// Keeps the index of thread_state.h true. Where there is no index these do nothing.
#pragma once

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// The caller sees to it that the thread is unlisted before it ends.
void list_this_thread() noexcept;

/// For good: a destructor that runs later may be the thread's last.
void unlist_this_thread() noexcept;

/// For a forked child, whose new threads reuse the addresses of those that it lost.
void unlist_other_threads() noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
