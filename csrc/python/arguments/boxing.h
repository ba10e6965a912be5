// Python objects as Values, and back.
#pragma once

#include "core/dispatch/op_impl.h"
#include "fastdispatch/stack.h"
#include "python/arguments/bind_arguments.h"

namespace fastdispatch::python {

/// A tensor that C++ made becomes an array of its own backend, or else of `backend`. Lists become
/// tuples, which no kernel can change.
Ref to_python(const Value& value, Word backend);

inline Ref default_to_python(const Value& value) { return to_python(value, 0); }

/// For the schema of an op made from a function.
Value box_default(PyObject* value, const Type& type);

/// `arguments` has an object for each parameter, as bound.
void push_arguments(const OpObject& op, PyObject* const* arguments, Stack& stack);
void read_arguments(const OpObject& op, const Stack& stack, Word backend,
                    ArgumentVector& arguments);

/// Replaces the stack's values with what `kernel` returned, or throws TypeError.
void replace_with_results(const OpObject& op, const detail::Kernel& kernel, PyObject* out,
                          Stack& stack);

/// None, the one result, or a tuple.
Ref read_results(const Stack& stack, Word backend);

}  // namespace fastdispatch::python
