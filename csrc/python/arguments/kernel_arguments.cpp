#include "python/arguments/kernel_arguments.h"

#include <algorithm>
#include <bit>

#include "core/base/text.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::python {
namespace {

bool same_bits(double a, double b) noexcept {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

bool is_equal_immutable(PyObject* a, PyObject* b, int depth = 0) {
  constexpr int kMaxDepth = 32;
  if (a == b) return true;
  if (b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyComplex_CheckExact(a)) {
    return same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
           same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
  }
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a))
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  if (!PyTuple_CheckExact(a) || depth == kMaxDepth) return false;
  return std::ranges::equal(items_of(a), items_of(b), [&](PyObject* x, PyObject* y) {
    return is_equal_immutable(x, y, depth + 1);
  });
}

/// A C++ caller may have put anything in the place of *args or **kwargs.
[[noreturn]] FASTDISPATCH_COLD void throw_bad_variadic(const BoundCall& call, std::size_t index) {
  throw TypeError(detail::concat(
      call.op.impl->name, "(): argument '", call.op.impl->schema.arguments[index].name,
      "' collects extra arguments, and cannot be ", type_name_of(call.arguments[index])));
}

std::span<PyObject* const> extra_args(const BoundCall& call) {
  const std::size_t index = call.op.parameters->var_args;
  if (index == call.op.parameters->count || call.arguments[index] == Py_None) return {};
  if (!PyTuple_Check(call.arguments[index])) throw_bad_variadic(call, index);
  return items_of(call.arguments[index]);
}

/// Null if there are none.
PyObject* extra_kwargs(const BoundCall& call) {
  const std::size_t index = call.op.parameters->var_kwargs;
  if (index == call.op.parameters->count || call.arguments[index] == Py_None) return nullptr;
  if (!PyDict_Check(call.arguments[index])) throw_bad_variadic(call, index);
  return PyDict_GET_SIZE(call.arguments[index]) != 0 ? call.arguments[index] : nullptr;
}

/// Passes the parameters that `keep` picks: by position up to the first gap, and then by keyword.
template <class Keep>
PyObject* call_keeping(PyObject* function, const BoundCall& call, const Keep& keep) {
  const Parameters& parameters = *call.op.parameters;
  const std::span<PyObject* const> extra = extra_args(call);
  ArgumentVector values(parameters.count + extra.size());
  ArgumentVector names(parameters.count);

  std::size_t by_position = extra.empty() ? parameters.positional_only : parameters.positional;
  while (extra.empty() && by_position != 0 && !keep(by_position - 1)) --by_position;
  while (by_position != parameters.positional && keep(by_position)) ++by_position;
  std::copy(extra.begin(), extra.end(), std::copy_n(call.arguments, by_position, values.data()));

  const std::size_t positional = by_position + extra.size();
  std::size_t named = 0;
  for (std::size_t i = by_position; i < parameters.var_kwargs; ++i) {
    if (i == parameters.var_args || !keep(i)) continue;
    names[named] = parameters.list[i].name.get();
    values[positional + named++] = call.arguments[i];
  }
  const std::size_t count = positional | PY_VECTORCALL_ARGUMENTS_OFFSET;
  if (PyObject* const more = extra_kwargs(call)) {
    const Ref kwargs = Ref::checked(PyDict_New());
    for (std::size_t k = 0; k < named; ++k)
      check_status(PyDict_SetItem(kwargs.get(), names[k], values[positional + k]));
    check_status(PyDict_Update(kwargs.get(), more));
    return PyObject_VectorcallDict(function, values.data(), count, kwargs.get());
  }
  const Ref keywords = named != 0 ? make_tuple({names.data(), named}) : Ref();
  return PyObject_Vectorcall(function, values.data(), count, keywords.get());
}

Ref canonical_args(const BoundCall& call) {
  const std::size_t named = call.op.parameters->positional;
  const std::span<PyObject* const> extra = extra_args(call);
  if (extra.empty()) return make_tuple({call.arguments, named});
  return build_tuple(named + extra.size(), [&](std::size_t i) {
    return Ref::share(i < named ? call.arguments[i] : extra[i - named]);
  });
}

Ref canonical_kwargs(const BoundCall& call) {
  const Parameters& parameters = *call.op.parameters;
  Ref kwargs = Ref::checked(PyDict_New());
  for (std::size_t i = parameters.first_keyword; i < parameters.var_kwargs; ++i)
    check_status(PyDict_SetItem(kwargs.get(), parameters.list[i].name.get(), call.arguments[i]));
  if (PyObject* const more = extra_kwargs(call)) check_status(PyDict_Update(kwargs.get(), more));
  return kwargs;
}

}  // namespace

bool is_at_default(const BoundCall& call, std::size_t index) {
  const Parameters& parameters = *call.op.parameters;
  if (index == parameters.var_args) return extra_args(call).empty();
  if (index == parameters.var_kwargs) return extra_kwargs(call) == nullptr;
  return is_equal_immutable(call.arguments[index], parameters.list[index].default_value.get());
}

void check_handler_args(const OpObject& op, PyObject* args) {
  const Parameters& parameters = *op.parameters;
  const auto given = static_cast<std::size_t>(Py_SIZE(args));
  if (given == 0 || parameters.at_position(given - 1) != parameters.count) return;
  throw TypeError(detail::concat(op.impl->name, "() takes ",
                                 detail::count_of(parameters.positional, "positional argument"),
                                 ", but args holds ", given));
}

Ref several_results(const OpObject& op, PyObject* out) {
  const std::size_t count = op.impl->schema.returns.size();
  Ref results = is_list_or_tuple(out) ? snapshot(out) : Ref();
  if (results && items_of(results.get()).size() == count) return results;
  throw TypeError(detail::concat(op.impl->name, " returns a tuple of ", count, " values, and this ",
                                 type_name_of(out), " is not one"));
}

PyObject* call_handler(PyObject* handler, PyObject* method, const BoundCall& call) {
  const Ref args = canonical_args(call);
  const Ref kwargs = canonical_kwargs(call);
  PyObject* vector[] = {handler, as_object(&call.op), args.get(), kwargs.get()};
  if (method != nullptr) return PyObject_VectorcallMethod(method, vector, 4, nullptr);
  return PyObject_Vectorcall(handler, vector + 1, 3 | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
}

PyObject* call_canonical(PyObject* function, const BoundCall& call,
                         const std::vector<bool>& takes) {
  const Parameters& parameters = *call.op.parameters;
  if (takes.empty() && !parameters.is_variadic)
    return PyObject_Vectorcall(function, call.arguments, parameters.positional,
                               parameters.keywords.get());
  return call_keeping(function, call, [&](std::size_t i) { return takes.empty() || takes[i]; });
}

PyObject* call_body(PyObject* body, const BoundCall& call) {
  if (call.given == nullptr)
    return call_keeping(body, call, [&](std::size_t i) { return !is_at_default(call, i); });
  const Parameters& parameters = *call.op.parameters;
  const Given& given = *call.given;
  const std::size_t positional = given.positional();
  const std::span<PyObject* const> names = given.names();
  ArgumentVector values(positional + names.size());
  for (std::size_t i = 0; i < positional; ++i)
    values[i] = i < parameters.positional ? call.arguments[i] : given.values[i];
  for (std::size_t k = 0; k < names.size(); ++k) {
    const std::size_t index = parameters.at_keyword(names[k]);
    values[positional + k] =
        index != parameters.var_kwargs ? call.arguments[index] : given.values[positional + k];
  }
  return PyObject_Vectorcall(body, values.data(), positional | PY_VECTORCALL_ARGUMENTS_OFFSET,
                             given.keywords);
}

}  // namespace fastdispatch::python
