// What one tag says about others.
#pragma once

#include "fastdispatch/tag.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Adds the standard tags that PyTorch's spellings stand for. Every op's tags pass through here, so
/// whatever reads them need only ask for the standard one.
TagSet with_implied_tags(TagSet tags) noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
