#include "python/call/cpp_step.h"

#include "core/base/array_error.h"
#include "core/base/text.h"
#include "core/dispatch/boxed_check.h"
#include "python/arguments/boxing.h"
#include "python/arrays/python_tensor.h"

namespace fastdispatch::python {
namespace {

using detail::ArrayError;
using detail::concat;
using detail::Step;

void refuse_read_only(const Tensor& tensor) {
  if (!tensor.can_view() || !tensor.is_read_only()) return;
  const detail::TensorImpl& impl = *detail::impl_of(tensor);
  throw ArrayError<BufferError>(
      impl.python_object, concat("this ", impl.type_name(), " is read-only, and the op writes it"));
}

FASTDISPATCH_NOINLINE bool run_writing_step(const OpImpl& op, const Step& step, Stack& stack,
                                            Word backend) {
  Stack written;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (op.schema.arguments[i].is_write)
      for_each_tensor(stack[i], [&](const Tensor& tensor) { written.push(tensor); });
  }
  // A layer may put another array in its place.
  if (step.gate == 0) {
    for (const Value& value : written) refuse_read_only(value.tensor());
  }
  const auto mark_all = [&] {
    for (const Value& value : written) mark_written(value.tensor());
  };
  bool handled = false;
  try {
    handled = detail::run_boxed_step(op, step, stack, backend);
  } catch (const std::exception&) {
    mark_all();  // it may have got half way
    throw;
  }
  if (handled) mark_all();
  return handled;
}

/// Such as "[2]" for an item of a list, nothing for the value itself, or no string at all.
std::optional<std::string> path_to(const void* array, PyObject* value, const Type& type) {
  if (type.kind == Type::Kind::Optional) return path_to(array, value, *type.element);
  if (type.kind != Type::Kind::List || !is_list_or_tuple(value))
    return value == array ? std::optional<std::string>("") : std::nullopt;
  for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i) {
    if (const auto rest = path_to(array, item.get(), *type.element))
      return concat("[", i, "]", *rest);
  }
  return std::nullopt;
}

template <class Base>
[[noreturn]] FASTDISPATCH_COLD void throw_located(const OpImpl& op, PyObject* const* arguments,
                                                  const ArrayError<Base>& error) {
  for (const Argument& argument : op.schema.arguments) {
    if (const auto path = path_to(error.python_object, *arguments++, argument.type))
      throw Base(concat(op.name, "(): argument '", argument.name, *path, "': ", error.what()));
  }
  throw Base(concat(op.name, "(): ", error.what()));
}

}  // namespace

Ref run_cpp_step(const OpObject& op, const Step& step, PyObject* const* arguments, Word backend,
                 const KeptResult* kept) {
  drain_decrefs();  // in case the main thread, which is asked to, is blocked
  Stack stack;
  push_arguments(op, arguments, stack);
  try {
    const bool handled = op.parameters->writes
                             ? run_writing_step(*op.impl, step, stack, backend)
                             : detail::run_boxed_step(*op.impl, step, stack, backend);
    if (!handled) return Ref::share(Py_NotImplemented);
    if (kept != nullptr) [[unlikely]] {
      if (Ref object = kept_object(*kept, stack)) return object;
    }
    return read_results(stack, backend);
  } catch (const ArrayError<BufferError>& error) {
    throw_located(*op.impl, arguments, error);
  } catch (const ArrayError<TypeError>& error) {
    throw_located(*op.impl, arguments, error);
  }
}

bool run_without_gil(const Op& op, Stack& stack, const Step& step, Word backend) {
  if (!holds_gil()) return step.boxed(op, stack, step, backend);
  // Making a view needs the GIL. An array that has none is an error only if the kernel looks.
  for (const Value& value : stack)
    for_each_tensor(value, [](const Tensor& tensor) { static_cast<void>(tensor.can_view()); });
  // So that the last count of an array is dropped with the GIL.
  const Stack kept = stack;  // NOLINT(performance-unnecessary-copy-initialization)
  const WithoutGil released;
  return step.boxed(op, stack, step, backend);
}

}  // namespace fastdispatch::python
