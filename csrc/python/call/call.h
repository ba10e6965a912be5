// A call from Python.
#pragma once

#include "python/arguments/kernel_arguments.h"
#include "python/guards/call_stack.h"

namespace fastdispatch::python {

/// The op's one object, made on first use. It lives as long as the caller holds the op.
OpObject& object_of(OpImpl& op);

/// The entry for an op with these parameters.
vectorcallfunc choose_vectorcall(const Parameters& parameters) noexcept;

/// The entry for op.below(layer), a BelowObject.
vectorcallfunc choose_below_vectorcall(const Parameters& parameters) noexcept;

struct BelowObject {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  OpObject* op;    // strong
  unsigned start;  // the layer's bit
};

/// Whose arguments a call has.
enum class Caller : std::uint8_t { User, Handler };

// These two return null if a kernel raised.

/// Runs the chain for arguments that are already bound.
PyObject* call_bound(OpObject& op, const BoundArguments& bound, const Given& given,
                     Caller caller = Caller::User);

/// Runs one step, in either language, in a PythonScope. Returns NotImplemented if it declines.
PyObject* run_step(const detail::Step& step, const BoundCall& call, Word backend,
                   ThreadState& state);

}  // namespace fastdispatch::python
