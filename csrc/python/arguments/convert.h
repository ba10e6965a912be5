// Holds a Python object to a schema type.
#pragma once

#include <string>

#include "fastdispatch/schema.h"
#include "python/arrays/class_traits.h"

namespace fastdispatch::python {

/// The object as a kernel gets it, or null if it does not fit. It may run Python code, and throws
/// what that raises. The keys of the arrays in it are merged into `keys`.
Ref convert(PyObject* value, const Type& type, Word& keys);

/// Such as "must be int[] (a list or tuple), not a list whose item 1 is float".
FASTDISPATCH_COLD std::string describe_misfit(PyObject* value, const Type& type);

}  // namespace fastdispatch::python
