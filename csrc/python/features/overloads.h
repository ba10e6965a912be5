// fd.overloads, which picks an op by its arguments.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

void add_overloads(PyObject* module);

}  // namespace fastdispatch::python
