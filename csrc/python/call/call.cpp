#include "python/call/call.h"

#include <algorithm>
#include <array>

#include "fastdispatch/detail/pin.h"
#include "python/call/call_report.h"
#include "python/call/cpp_step.h"
#include "python/call/python_kernel.h"
#include "python/guards/guard_list.h"

namespace fastdispatch::python {
namespace {

using detail::Chain;
using detail::Pin;
using detail::Step;

/// PyObject_Vectorcall less its check of the result, which our own caller makes.
FASTDISPATCH_INLINE PyObject* call_kernel(void* kernel, const Given& arguments) {
  auto* const callable = static_cast<PyObject*>(kernel);
  const vectorcallfunc function = PyFunction_Check(callable)
                                      ? reinterpret_cast<PyFunctionObject*>(callable)->vectorcall
                                      : PyObject_Vectorcall;
  return function(callable, arguments.values, arguments.count_and_flag, arguments.keywords);
}

/// A call that a mode, a layer or a wrapper passes on has lost the form that its caller gave it.
FASTDISPATCH_INLINE bool is_passed_on(const OpObject& op, unsigned start,
                                      const ThreadState& state) {
  return start != 0 || state.handlers.op == op.impl;
}

FASTDISPATCH_NOINLINE PyObject* walk(OpObject& op, unsigned start, const Chain chain,
                                     const Step* step, ThreadState& state,
                                     PyObject* const* arguments, const Given given) {
  const BoundCall call{op, arguments, is_passed_on(op, start, state) ? nullptr : &given};
  for (; step->kernel != nullptr; step = chain.after(*step)) {
    const detail::HandlerScope scope(state, *op.impl, *step);
    PyObject* const out = step->kernel->is_python
                              ? run_python_step(*step, call)
                              : run_cpp_step(op, *step, arguments, chain.backend()).release();
    if (out != Py_NotImplemented) return out;
    Py_DECREF(out);
  }
  throw_no_kernel(call, chain);
}

/// Bound arguments, and the two vectorcalls that a kernel may get with no more work.
struct Ready {
  Word keys;
  Given canonical;
  bool is_canonical;  // false for an op with *args or **kwargs
  Given given;
  bool is_unconverted;
};

FASTDISPATCH_INLINE PyObject* dispatch(OpObject& op, unsigned start, const Ready& ready) {
  PyObject* const* const arguments = ready.canonical.values;
  ThreadState& state = state_for_call();
  const Pin pin(*op.impl, state);
  const Step* const step = Chain::plain_first(pin.table(), ready.keys, state, start);
  if (step == nullptr) [[unlikely]] {
    const Chain chain(pin.table(), ready.keys, state, start);
    return walk(op, start, chain, chain.first(), state, arguments, ready.given);
  }
  PyObject* out = nullptr;
  if (step->python != nullptr && ready.is_canonical) [[likely]] {
    out = call_kernel(step->python, ready.canonical);
  } else if (step->body != nullptr && ready.is_unconverted && !is_passed_on(op, start, state)) {
    out = call_kernel(step->body, ready.given);
  } else if (step->typed != nullptr) {
    out = run_cpp_step(op, *step, arguments, ready.keys).release();
  } else {
    return walk(op, start, Chain(pin.table(), ready.keys), step, state, arguments, ready.given);
  }
  if (out != Py_NotImplemented) [[likely]]
    return out;
  Py_DECREF(out);
  return walk(op, start, Chain(pin.table(), ready.keys), step->next, state, arguments, ready.given);
}

FASTDISPATCH_NOINLINE PyObject* bind_and_call(PyObject* self, PyObject* const* values,
                                              std::size_t count, PyObject* keywords,
                                              unsigned start) noexcept {
  return entry_point([&] {
    const Given given{values, count, keywords};
    BoundArguments bound(as_op(self));
    bound.bind(given);
    return Ref::steal(call_bound(as_op(self), start, bound, given));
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
    const Given given{values, count, nullptr};
    return dispatch(op, 0, {keys, given, true, given, true});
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

PyObject* call_bound(OpObject& op, unsigned start, const BoundArguments& bound,
                     const Given& given) {
  const Parameters& parameters = *op.parameters;
  const Given canonical{bound.data(), parameters.positional | PY_VECTORCALL_ARGUMENTS_OFFSET,
                        parameters.keywords.get()};
  return dispatch(op, start,
                  {bound.keys(), canonical, !parameters.is_variadic, given, !bound.owns_any()});
}

}  // namespace fastdispatch::python
