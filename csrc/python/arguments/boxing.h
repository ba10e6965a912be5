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

/// What Python returned to a C++ handler. If the handler returns the same values, its caller gets
/// this very object, and not one that was made from them.
struct KeptResult {
  Ref object;
  Stack values;
};

/// Replaces the stack's values with what `kernel` returned, or throws TypeError.
void replace_with_results(const OpObject& op, const detail::Kernel& kernel, PyObject* out,
                          Stack& stack, KeptResult* kept);

/// None, the one result, or a tuple.
Ref read_results(const Stack& stack, Word backend);

/// The kept object if the stack holds its values, and else null.
Ref kept_object(const KeptResult& kept, const Stack& stack);

}  // namespace fastdispatch::python
