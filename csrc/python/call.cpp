#include "python/call.h"

#include <algorithm>
#include <array>

#include "core/boxed_check.h"
#include "fastdispatch/detail/pin.h"
#include "python/call_report.h"
#include "python/context.h"
#include "python/python_kernel.h"
#include "python/values.h"

namespace fastdispatch::python {
namespace {

using detail::Chain;
using detail::Pin;
using detail::Step;

/// PyObject_Vectorcall less its check of the result, which our own caller makes.
FASTDISPATCH_INLINE PyObject* call_kernel(void* kernel, PyObject* const* values, std::size_t count,
                                          PyObject* keywords) {
  auto* const callable = static_cast<PyObject*>(kernel);
  if (PyFunction_Check(callable)) [[likely]]
    return reinterpret_cast<PyFunctionObject*>(callable)->vectorcall(callable, values, count,
                                                                     keywords);
  return PyObject_Vectorcall(callable, values, count, keywords);
}

FASTDISPATCH_NOINLINE PyObject* walk(OpObject& op, const Chain chain, const Step* step,
                                     ThreadState& state, PyObject* const* arguments) {
  for (; step->kernel != nullptr; step = chain.after(*step)) {
    const detail::HandlerScope scope(state, *op.impl, *step);
    PyObject* const out = step->kernel->is_python
                              ? run_python_step(*step, {op, arguments})
                              : run_cpp_step(op, *step, arguments, chain.backend()).release();
    if (out != Py_NotImplemented) return out;
    Py_DECREF(out);
  }
  throw_no_kernel(op, chain, arguments);
}

/// `count` is that of the positional parameters, with the flag if there is a spare place.
FASTDISPATCH_INLINE PyObject* dispatch(OpObject& op, unsigned start, PyObject* const* arguments,
                                       std::size_t count, PyObject* keywords, Word keys) {
  ThreadState& state = state_for_call();
  const Pin pin(*op.impl, state);
  const Step* const step = Chain::shortcut(pin.table(), keys, state, start);
  if (step == nullptr) [[unlikely]] {
    const Chain chain(pin.table(), keys, state, start);
    return walk(op, chain, chain.first(), state, arguments);
  }
  PyObject* out = nullptr;
  if (step->python != nullptr) [[likely]] {
    out = call_kernel(step->python, arguments, count, keywords);
  } else if (step->typed != nullptr) {
    out = run_cpp_step(op, *step, arguments, keys).release();
  } else {
    return walk(op, Chain(pin.table(), keys), step, state, arguments);
  }
  if (out != Py_NotImplemented) [[likely]]
    return out;
  Py_DECREF(out);
  return walk(op, Chain(pin.table(), keys), step->next, state, arguments);
}

FASTDISPATCH_NOINLINE PyObject* bind_and_call(PyObject* self, PyObject* const* values,
                                              std::size_t count, PyObject* keywords,
                                              unsigned start) noexcept {
  return entry_point([&] {
    BoundArguments bound(as_op(self));
    bound.bind({values, count, keywords});
    return Ref::steal(call_bound(as_op(self), start, bound));
  });
}

PyObject* call_any(PyObject* self, PyObject* const* values, std::size_t count,
                   PyObject* keywords) noexcept {
  return bind_and_call(self, values, count, keywords, 0);
}

/// For an op with so many parameters, none of them keyword-only. If the caller gives them all by
/// position and none needs converting, its own vector goes straight to the kernel.
template <std::size_t kCount>
PyObject* call_positional(PyObject* self, PyObject* const* values, std::size_t count,
                          PyObject* keywords) noexcept {
  OpObject& op = as_op(self);
  Word keys = 0;
  const bool is_canonical =
      keywords == nullptr && PyVectorcall_NARGS(count) == kCount &&
      op.parameters->take_as_is(std::span<PyObject* const, kCount>(values, kCount), keys);
  if (!is_canonical) [[unlikely]]
    return bind_and_call(self, values, count, keywords, 0);
  try {
    return dispatch(op, 0, values, count, nullptr, keys);
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

}  // namespace

vectorcallfunc choose_vectorcall(const Parameters& parameters) noexcept {
  constexpr std::array kUnrolled{call_positional<0>, call_positional<1>, call_positional<2>,
                                 call_positional<3>, call_positional<4>};
  const bool is_unrolled =
      parameters.positional == parameters.count && parameters.count < kUnrolled.size();
  return is_unrolled ? kUnrolled[parameters.count] : call_any;
}

PyObject* call_below(PyObject* below, PyObject* const* values, std::size_t count,
                     PyObject* keywords) noexcept {
  const auto& target = *reinterpret_cast<BelowObject*>(below);
  return bind_and_call(as_object(target.op), values, count, keywords, target.start);
}

PyObject* call_bound(OpObject& op, unsigned start, const BoundArguments& bound) {
  const Parameters& parameters = *op.parameters;
  return dispatch(op, start, bound.data(), parameters.positional | PY_VECTORCALL_ARGUMENTS_OFFSET,
                  parameters.keywords.get(), bound.keys());
}

Ref run_cpp_step(const OpObject& op, const Step& step, PyObject* const* arguments, Word backend) {
  Stack stack;
  push_arguments(op, arguments, stack);
  const auto run = [&] { return detail::run_boxed_step(*op.impl, step, stack, backend); };
  const auto run_without_gil = [&] {
    const Stack kept = stack;  // so that the last count of an array is dropped with the GIL
    const WithoutGil released;
    return run();
  };
  const bool handled = step.kernel->releases_gil ? run_without_gil() : run();
  return handled ? read_results(stack, backend) : Ref::share(Py_NotImplemented);
}

}  // namespace fastdispatch::python
