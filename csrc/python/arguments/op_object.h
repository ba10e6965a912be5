// The Python object of an op. The package's Op derives from this type and adds the cold methods.
//
// The op and its object hold each other. The collector is shown that cycle once nothing else holds
// the op, so both go when the last reference to an op without a name does.
#pragma once

#include "core/dispatch/op_impl.h"
#include "python/arguments/parameters.h"

namespace fastdispatch::python {

using detail::OpImpl;

struct AliasMap;

struct OpObject {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  OpImpl* impl;  // counted
  const Parameters* parameters;
  PyObject* name;
  PyObject* tags;
  const AliasMap* aliases;
};

/// What op.below(layer) returns.
struct BelowObject {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  OpObject* op;  // strong
  unsigned start;
};

inline OpObject& as_op(PyObject* object) noexcept { return *reinterpret_cast<OpObject*>(object); }

/// Throws TypeError for anything else.
OpObject& op_from_python(PyObject* object);

/// The op's one object, made on first use. It lives as long as the caller holds the op.
OpObject& object_of(OpImpl& op);

void add_op_types(PyObject* module);

}  // namespace fastdispatch::python
