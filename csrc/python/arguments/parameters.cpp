#include "python/arguments/parameters.h"

#include "python/arguments/boxing.h"

namespace fastdispatch::python {
namespace {

using Kind = Type::Kind;

PyTypeObject* exact_class_of(Kind kind) noexcept {
  switch (kind) {
    case Kind::Int:
    case Kind::SymInt: return &PyLong_Type;
    case Kind::Float:
    case Kind::Scalar: return &PyFloat_Type;
    case Kind::Complex: return &PyComplex_Type;
    case Kind::Str: return &PyUnicode_Type;
    default: return nullptr;
  }
}

Parameter::Takes takes_of(Kind kind) noexcept {
  switch (kind) {
    case Kind::Tensor: return Parameter::Takes::Tensor;
    case Kind::Opaque: return Parameter::Takes::Anything;
    case Kind::Bool:
    case Kind::SymBool: return Parameter::Takes::Bool;
    default: return Parameter::Takes::OneClass;
  }
}

Parameter make_parameter(const Argument& argument) {
  const bool is_optional = argument.type.kind == Kind::Optional;
  const Kind kind = is_optional ? argument.type.element->kind : argument.type.kind;
  return {
      .takes = takes_of(kind),
      .is_optional = is_optional,
      .exact_class = exact_class_of(kind),
      .name = intern(argument.name),
      .default_value = argument.default_value ? default_to_python(*argument.default_value) : Ref(),
      .type = &argument.type};
}

}  // namespace

Parameters::Parameters(const Schema& schema, const FunctionShape* function)
    : count(schema.arguments.size()) {
  list.reserve(count);
  for (const Argument& argument : schema.arguments) {
    list.push_back(make_parameter(argument));
    if (!argument.kwarg_only) ++first_keyword;
    writes = writes || argument.is_write;
  }
  positional = first_keyword;
  if (function != nullptr) {
    from_function = true;
    is_variadic = function->has_var_args || function->has_var_kwargs;
    positional_only = function->positional_only;
    if (function->has_var_args) var_args = --positional;
    if (function->has_var_kwargs) --var_kwargs;
    for (std::size_t i = 0; i < count; ++i) {
      const Ref& value = list[i].default_value = function->defaults[i];
      list[i].default_has_keys = value && value.get() != Py_None && detail::has_keys(*list[i].type);
    }
  }
  if (first_keyword != var_kwargs) {
    keywords = build_tuple(var_kwargs - first_keyword,
                           [&](std::size_t i) { return list[first_keyword + i].name; });
  }
}

std::size_t Parameters::find(PyObject* keyword) const noexcept {
  for (std::size_t i = positional_only; i < var_kwargs; ++i) {
    if (list[i].name.get() == keyword) return i != var_args ? i : count;
  }
  // Only a name that was built at run time is not interned.
  if (!PyUnicode_Check(keyword) || PyUnicode_CHECK_INTERNED(keyword) != 0) return count;
  for (std::size_t i = positional_only; i < var_kwargs; ++i) {
    if (PyUnicode_Compare(list[i].name.get(), keyword) == 0) return i != var_args ? i : count;
  }
  return count;
}

}  // namespace fastdispatch::python
