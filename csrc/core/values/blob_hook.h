// Lets the Python module see each tensor that from_blob makes.
#pragma once

#include <atomic>

#include "fastdispatch/tensor.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Returns the tensor to use in place of `blob`, whose memory may be a Python array's. Null until
/// the module is imported.
FASTDISPATCH_API extern std::atomic<Tensor (*)(Tensor blob)> blob_hook;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
