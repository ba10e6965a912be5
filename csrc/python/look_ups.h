// The callables that find an op: fd.ops by name, and fd.overloads by arguments.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

void add_look_ups(PyObject* module);

}  // namespace fastdispatch::python
