// The parts of the module that pybind11 binds, which is all that is off the call path.
#pragma once

#include <pybind11/pybind11.h>

#include "python/runtime/ref.h"

namespace fastdispatch::python {

namespace py = pybind11;

void bind_keys(py::module_& module);
void bind_profile(py::module_& module);
void bind_registry(py::module_& module);
void bind_replay(py::module_& module);

inline py::object to_pybind(Ref object) {
  return py::reinterpret_steal<py::object>(object.release());
}

}  // namespace fastdispatch::python
