// Reads an ndarray's fields directly, which needs neither NumPy's headers nor a call into it.
#pragma once

#include <Python.h>

#include "fastdispatch/detail/tensor_impl.h"

namespace fastdispatch::python {

/// Returns null, or why the array has no DLPack view.
const char* view_numpy_array(PyObject* object, detail::ArrayView& view);

}  // namespace fastdispatch::python
