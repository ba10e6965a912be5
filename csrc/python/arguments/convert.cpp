#include "python/arguments/convert.h"

#include "core/base/text.h"
#include "core/dispatch/op_impl.h"

namespace fastdispatch::python {
namespace {

using Kind = Type::Kind;

Ref to_plain_bool(PyObject* value) {
  if (PyBool_Check(value)) return Ref::share(value);
  if ((traits_of(value) & kNumpyBool) == 0) return {};
  const int truth = PyObject_IsTrue(value);
  check_status(truth);
  return Ref::share(truth != 0 ? Py_True : Py_False);
}

Ref to_plain_int(PyObject* value) {
  if (PyIndex_Check(value) == 0) return {};
  Ref index = Ref::steal(PyNumber_Index(value));
  if (index) return index;
  // Every array has __index__, and all but a few refuse in this way.
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw_python_error();
  PyErr_Clear();
  return {};
}

Ref to_int(PyObject* value) {
  if (PyLong_CheckExact(value)) return Ref::share(value);
  if ((traits_of(value) & kSymInt) == 0) return to_plain_int(value);
  const Ref result = call_method(value, names.guard);
  // A symbol's __index__ would ask its guard again, perhaps forever.
  return (traits_of(result.get()) & kSymInt) == 0 ? to_plain_int(result.get()) : Ref();
}

Ref make_float(double value) {
  if (value == -1.0 && PyErr_Occurred() != nullptr) throw_python_error();
  return Ref::checked(PyFloat_FromDouble(value));
}

bool is_float(PyObject* value) {
  return PyFloat_Check(value) || (traits_of(value) & kNumpyFloat) != 0;
}

bool is_complex(PyObject* value) {
  return PyComplex_Check(value) || (traits_of(value) & kNumpyComplex) != 0;
}

Ref to_float(PyObject* value) {
  if (PyFloat_CheckExact(value)) return Ref::share(value);
  if (is_float(value)) return make_float(PyFloat_AsDouble(value));
  const Ref integer = to_int(value);
  return integer ? make_float(PyLong_AsDouble(integer.get())) : Ref();
}

Ref to_complex(PyObject* value) {
  if (PyComplex_CheckExact(value)) return Ref::share(value);
  const Ref number = is_complex(value) ? Ref::share(value) : to_float(value);
  if (!number) return {};
  const Py_complex parts = PyComplex_AsCComplex(number.get());
  if (parts.real == -1.0 && PyErr_Occurred() != nullptr) throw_python_error();
  return Ref::checked(PyComplex_FromCComplex(parts));
}

Ref to_scalar(PyObject* value) {
  if (PyFloat_CheckExact(value) || PyLong_CheckExact(value)) return Ref::share(value);
  if (Ref flag = to_bool(value)) return flag;
  if (is_float(value)) return to_float(value);
  return is_complex(value) ? to_complex(value) : to_int(value);
}

Ref to_list(PyObject* value, const Type& type, Word& keys) {
  if (!is_list_or_tuple(value)) {
    const bool may_repeat = detail::repeats_one_value(type) && PyIter_Check(value) == 0;
    Ref item = may_repeat ? convert(value, *type.element, keys) : Ref();
    if (!item) return {};
    return build_tuple(static_cast<std::size_t>(type.fixed_size),
                       [&](std::size_t) { return item; });
  }
  Ref converted;  // a list, begun at the first item that changes
  for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i) {
    const Ref exact = convert(item.get(), *type.element, keys);
    if (!exact) return {};
    if (!converted && exact.get() != item.get()) {
      const Ref so_far = Ref::checked(PyTuple_GetSlice(snapshot(value).get(), 0, i));
      converted = Ref::checked(PySequence_List(so_far.get()));
    }
    if (converted) check_status(PyList_Append(converted.get(), exact.get()));
  }
  return converted ? snapshot(converted.get()) : Ref::share(value);
}

std::string describe_object(PyObject* value, const Type& type) {
  if (type.kind == Kind::Optional) return describe_object(value, *type.element);
  if (type.kind == Kind::List && is_list_or_tuple(value)) {
    Word keys = 0;
    for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i) {
      if (convert(item.get(), *type.element, keys)) continue;
      return detail::concat("a ", type_name_of(value), " whose item ", i, " is ",
                            describe_object(item.get(), *type.element));
    }
  }
  const bool was_guarded = (type.kind == Kind::Bool && (traits_of(value) & kSymBool) != 0) ||
                           (type.kind == Kind::Int && (traits_of(value) & kSymInt) != 0);
  return type_name_of(value) + (was_guarded ? ", whose guard() returned another type" : "");
}

}  // namespace

Ref to_bool_slow(PyObject* value) {
  if ((traits_of(value) & kSymBool) == 0) return to_plain_bool(value);
  return to_plain_bool(call_method(value, names.guard).get());
}

Ref convert(PyObject* value, const Type& type, Word& keys) {
  switch (type.kind) {
    case Kind::Tensor: keys = detail::merge(keys, keys_of(value)); break;
    case Kind::Opaque: break;
    case Kind::Bool: return to_bool(value);
    case Kind::Int: return to_int(value);
    case Kind::SymBool:
      if (PyBool_Check(value) || (traits_of(value) & kSymBool) != 0) break;
      return to_bool_slow(value);
    case Kind::SymInt:
      if (PyLong_CheckExact(value) || (traits_of(value) & kSymInt) != 0) break;
      return to_int(value);
    case Kind::Float: return to_float(value);
    case Kind::Complex: return to_complex(value);
    case Kind::Scalar: return to_scalar(value);
    case Kind::Str:
      return PyUnicode_Check(value) ? Ref::checked(PyUnicode_FromObject(value)) : Ref();
    case Kind::Optional: return value == Py_None ? none() : convert(value, *type.element, keys);
    case Kind::List: return to_list(value, type, keys);
  }
  return Ref::share(value);
}

std::string describe_misfit(PyObject* value, const Type& type) {
  const Type& inner = type.kind == Kind::Optional ? *type.element : type;
  return detail::concat("must be ", to_string(type),
                        inner.kind == Kind::List ? " (a list or tuple)" : "", ", not ",
                        describe_object(value, type));
}

}  // namespace fastdispatch::python
