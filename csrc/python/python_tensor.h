// A Python object as an fd::Tensor.
#pragma once

#include "fastdispatch/tensor.h"
#include "python/ref.h"

namespace fastdispatch::python {

/// Takes any object. Its memory is looked for only when C++ asks.
Tensor make_tensor(PyObject* object);

/// Tells the array's library that a kernel has written it, if C++ has seen its memory.
void mark_written(const Tensor& tensor);

}  // namespace fastdispatch::python
