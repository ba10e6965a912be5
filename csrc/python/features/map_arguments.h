// op.map_arguments and op.map_results.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

PyObject* map_arguments(PyObject* op, PyObject* const* given, Py_ssize_t count) noexcept;
PyObject* map_results(PyObject* op, PyObject* const* given, Py_ssize_t count) noexcept;

}  // namespace fastdispatch::python
