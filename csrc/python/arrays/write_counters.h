// Version counters for the memory that C++ owns or lends, and that torch has been handed.
#pragma once

#include "fastdispatch/tensor.h"
#include "python/arrays/extent.h"
#include "python/runtime/ref.h"

namespace fastdispatch::python {

/// `made` is a new torch tensor over a tensor that C++ may go on using. Returns one like it, whose
/// version counter C++'s writes raise, and which other torch tensors over that memory share.
Ref count_writes(const Tensor& tensor, Ref made);

/// If torch has been handed memory in `extent`, which is the tensor's, the tensor's writes raise
/// that counter too. It needs no GIL.
void join_write_counter(const Tensor& tensor, const Extent& extent);

}  // namespace fastdispatch::python
