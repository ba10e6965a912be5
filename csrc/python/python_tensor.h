// A Python object as an fd::Tensor.
#pragma once

#include "fastdispatch/tensor.h"
#include "python/ref.h"

namespace fastdispatch::python {

/// Takes any object. Its memory is looked for only when C++ asks.
Tensor make_tensor(PyObject* object);

}  // namespace fastdispatch::python
