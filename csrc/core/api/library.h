// What the Python module needs of kernel libraries, beyond the public header.
#pragma once

#include <functional>
#include <string>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// As load_library. The function that it returns removes what this load registered, after which the
/// library can be loaded again.
FASTDISPATCH_API std::function<void()> load_revocably(const std::string& path);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
