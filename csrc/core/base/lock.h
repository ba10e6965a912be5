// The one lock, which guards keys, tags and registrations. Calls never take it.
#pragma once

#include <mutex>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// No user code may run under it, and so no kernel or op may be released under it.
std::mutex& registry_mutex();

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
