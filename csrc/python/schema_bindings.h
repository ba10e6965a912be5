// Schemas as Python sees them.
#pragma once

#include <pybind11/pybind11.h>

#include "fastdispatch/schema.h"

namespace fastdispatch::python {

/// Parses a Python str. A lone surrogate is a SchemaError, and any other object a TypeError.
Schema schema_from_python(pybind11::handle text);

/// Adds parse_schema, Schema and Argument.
void bind_schema(pybind11::module_& module);

}  // namespace fastdispatch::python
