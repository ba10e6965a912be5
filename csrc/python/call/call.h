// A call from Python.
#pragma once

#include "python/arguments/kernel_arguments.h"
#include "python/guards/call_stack.h"

namespace fastdispatch::python {

/// The op's one object, made on first use. It lives as long as the caller holds the op.
OpObject& object_of(OpImpl& op);

/// The entry for an op with these parameters.
vectorcallfunc choose_vectorcall(const Parameters& parameters) noexcept;

/// Where a call comes into the chain.
struct Entrance {
  unsigned start = 0;         // 0, or the bit of the layer that it enters after
  bool is_passed_on = false;  // its arguments are a handler's, and not as the op's caller gave them
};

/// A whole call, as a vectorcall.
PyObject* bind_and_call(PyObject* op, PyObject* const* values, std::size_t count,
                        PyObject* keywords, Entrance entrance) noexcept;

// These two return null if a kernel raised.

/// Runs the chain for arguments that are already bound.
PyObject* call_bound(OpObject& op, const BoundArguments& bound, const Given& given,
                     Entrance entrance = {});

/// Runs one step, in either language. Returns NotImplemented if it declines.
PyObject* run_step(const detail::Step& step, const BoundCall& call, Word backend,
                   ThreadState& state);

}  // namespace fastdispatch::python
