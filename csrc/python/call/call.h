// A call from Python.
#pragma once

#include "python/arguments/bind_arguments.h"

namespace fastdispatch::python {

/// The entry for an op with these parameters.
vectorcallfunc choose_vectorcall(const Parameters& parameters) noexcept;

PyObject* call_below(PyObject* below, PyObject* const* values, std::size_t count,
                     PyObject* keywords) noexcept;

/// Runs the chain for arguments that are already bound. Returns null if a kernel raised.
PyObject* call_bound(OpObject& op, unsigned start, const BoundArguments& bound, const Given& given);

}  // namespace fastdispatch::python
