// The base of fd.ops, which finds an op by its name in one probe.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

void add_op_index(PyObject* module);

}  // namespace fastdispatch::python
