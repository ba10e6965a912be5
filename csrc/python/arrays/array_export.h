// Hands a tensor that C++ made to Python, with no copy.
#pragma once

#include "fastdispatch/tensor.h"
#include "python/runtime/key_objects.h"

namespace fastdispatch::python {

/// An array of that backend's own type. With no backend it is a NumPy array.
Ref export_array(const Tensor& tensor, Word backend);

void add_export_type(PyObject* module);

}  // namespace fastdispatch::python
