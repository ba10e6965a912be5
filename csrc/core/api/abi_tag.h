// Tells why a kernel library's ABI tag is not ours. config.h says what a tag is.
#pragma once

#include <string>
#include <string_view>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

inline constexpr std::string_view kAbiTag = FASTDISPATCH_DETAIL_TEXT(FASTDISPATCH_ABI);

/// Names the difference, and what to do about it.
std::string abi_mismatch(std::string_view tag);

/// A library built for another ABI misses symbols, whose mangled names hold its tag. Any other
/// error is returned as it is.
std::string explain_loader_error(const std::string& error);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
