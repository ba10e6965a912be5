// Lays bound arguments out as a vectorcall takes them.
#pragma once

#include <vector>

#include "python/arguments/bind_arguments.h"

namespace fastdispatch::python {

/// A call whose arguments are bound.
struct BoundCall {
  OpObject& op;
  PyObject* const* arguments;    // one for each parameter
  const Given* given = nullptr;  // null if it came from C++, or through a mode or a layer
};

/// Whether the argument is the default itself or an equal immutable value. For *args and **kwargs,
/// whether it is empty.
bool is_at_default(const BoundCall& call, std::size_t index);

/// The `args` and `kwargs` of a fallback, a mode or a wrapper.
Ref canonical_args(const BoundCall& call);
Ref canonical_kwargs(const BoundCall& call);

// These return null if the function raised.

/// Passes the canonical form, less the parameters that `takes` denies. Empty, it denies none.
PyObject* call_canonical(PyObject* function, const BoundCall& call, const std::vector<bool>& takes);

/// Passes what the caller gave, as it was given but converted. If that is not known, passes the
/// arguments that are not at their defaults.
PyObject* call_body(PyObject* body, const BoundCall& call);

}  // namespace fastdispatch::python
