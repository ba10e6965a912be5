#include "python/parameters.h"

#include "python/values.h"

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

Parameters::Parameters(const Schema& schema) : count(schema.arguments.size()) {
  list.reserve(count);
  for (const Argument& argument : schema.arguments) {
    list.push_back(make_parameter(argument));
    if (!argument.kwarg_only) ++positional;
  }
  if (positional != count) {
    keywords =
        build_tuple(count - positional, [&](std::size_t i) { return list[positional + i].name; });
  }
}

std::size_t Parameters::find(PyObject* keyword) const noexcept {
  for (std::size_t i = 0; i < count; ++i) {
    if (list[i].name.get() == keyword) return i;
  }
  // Only a name that was built at run time is not interned.
  for (std::size_t i = 0; i < count && PyUnicode_Check(keyword); ++i) {
    if (PyUnicode_Compare(list[i].name.get(), keyword) == 0) return i;
  }
  return count;
}

}  // namespace fastdispatch::python
