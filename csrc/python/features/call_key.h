// op.call_key: what a plan or an autotuned choice may depend on, as one hashable object.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

PyObject* call_key(PyObject* op, PyObject* const* values, Py_ssize_t positional,
                   PyObject* keywords) noexcept;

void add_call_keys(PyObject* module);

}  // namespace fastdispatch::python
