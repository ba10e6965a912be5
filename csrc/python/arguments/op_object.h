// The Python object of an op. The package's Op derives from this type and adds the cold methods.
//
// The op and its object hold each other. The collector is shown that cycle once nothing else holds
// the op, so both go when the last reference to an op without a name does.
#pragma once

#include "core/base/text.h"
#include "core/dispatch/op_impl.h"
#include "fastdispatch/errors.h"
#include "python/arguments/parameters.h"

namespace fastdispatch::python {

using detail::OpImpl;

struct OpObject {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  OpImpl* impl;  // counted
  const Parameters* parameters;
  PyObject* name;
  PyObject* tags;
};

inline OpObject& as_op(PyObject* object) noexcept { return *reinterpret_cast<OpObject*>(object); }

/// Throws TypeError for anything else.
inline OpObject& op_from_python(PyObject* object) {
  if (!Py_IS_TYPE(object, as_type(package.op_class)))
    throw TypeError(detail::concat("expected an op, not ", type_name_of(object)));
  return as_op(object);
}

}  // namespace fastdispatch::python
