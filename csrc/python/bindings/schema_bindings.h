// Schemas as Python sees them.
#pragma once

#include <pybind11/pybind11.h>

namespace fastdispatch::python {

/// Adds parse_schema, Schema and Argument.
void bind_schema(pybind11::module_& module);

}  // namespace fastdispatch::python
