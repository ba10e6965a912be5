// A tensor that from_blob made over the memory of a Python array, its base.
#pragma once

#include "python/arrays/python_tensor.h"

namespace fastdispatch::python {

/// If the blob lies in an array that a call is using, returns a tensor that keeps that array
/// alive, reports its writes as the array's, and refuses to be read once the array's memory has
/// moved. Else returns the blob. It needs no GIL.
Tensor tie_to_base(Tensor blob);

/// An array that Python is given cannot refuse to be read, so from now on a tied tensor keeps its
/// memory even if the base is given other storage. The thread holds the GIL.
void hold_base_memory(const Tensor& tensor);

/// Null unless tie_to_base made the tensor.
PyObject* base_of(const Tensor& tensor) noexcept;

}  // namespace fastdispatch::python
