// fd.include and fd.exclude.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

void add_guards(PyObject* module);

}  // namespace fastdispatch::python
