#include "python/call/call.h"

#include <array>

#include "fastdispatch/detail/pin.h"
#include "python/call/call_report.h"
#include "python/call/cpp_step.h"
#include "python/call/python_kernel.h"
#include "python/runtime/deferred_count.h"

namespace fastdispatch::python {
namespace {

using detail::Chain;
using detail::Pin;
using detail::Step;

/// Nothing checks here that the result agrees with the error state, since the op's caller does.
FASTDISPATCH_INLINE PyObject* call_kernel(void* kernel, const Given& arguments) {
  auto* const callable = static_cast<PyObject*>(kernel);
  return vectorcall_of(callable)(callable, arguments.values, arguments.count_and_flag,
                                 arguments.keywords);
}

/// Where a call comes into the chain. It fits in a register.
struct Entrance {
  /// A handler may also pass a call on by calling the op again, since it is off meanwhile.
  bool is_passed_on(const OpObject& op, const ThreadState& state) const noexcept {
    return caller == Caller::Handler || state.handlers.op == op.impl;
  }

  unsigned start;  // 0, or the bit of the layer that it enters after
  Caller caller;
};

/// Bound arguments, and the two vectorcalls that a kernel may get with no more work.
struct Ready {
  Word keys;
  Given canonical;
  bool is_canonical;  // false for an op with *args or **kwargs
  Given given;
  bool is_unconverted;
};

FASTDISPATCH_NOINLINE PyObject* run_from(const Step* step, const Chain chain, OpObject& op,
                                         Entrance entrance, ThreadState& state, Word keys,
                                         PyObject* const* arguments, const Given given) {
  const BoundCall call{op, arguments, keys, entrance.is_passed_on(op, state) ? nullptr : &given};
  PyObject* out = nullptr;
  const auto takes = [&](const Step& each) {
    out = run_step(each, call, chain.backend(), state);
    return !has_declined(out);
  };
  if (!detail::run_chain(*op.impl, state, chain, step, takes)) throw_no_kernel(call, chain);
  return out;
}

FASTDISPATCH_NOINLINE void sync_after_decline() { synced_state(); }

/// Most calls meet no handler, and their first step takes their arguments as they are. That step is
/// tried here, with no scope around it; run_from does all the rest.
FASTDISPATCH_INLINE PyObject* dispatch(OpObject& op, Entrance entrance, const Ready& ready) {
  PyObject* const* const arguments = ready.canonical.values;
  ThreadState& state = state_for_call();
  const Pin pin(*op.impl, state);
  const auto go_on = [&](const Step* step, const Chain chain) FASTDISPATCH_INLINE_LAMBDA {
    return run_from(step, chain, op, entrance, state, ready.keys, arguments, ready.given);
  };
  const Step* const step = Chain::plain_first(pin.table(), ready.keys, state, entrance.start);
  if (step == nullptr) [[unlikely]] {
    const Chain chain(pin.table(), ready.keys, state, entrance.start);
    return go_on(chain.first(), chain);
  }
  PyObject* out = nullptr;
  if (step->python != nullptr && ready.is_canonical) [[likely]] {
    out = call_kernel(step->python, ready.canonical);
  } else if (step->body != nullptr && ready.is_unconverted && !entrance.is_passed_on(op, state)) {
    out = call_kernel(step->body, ready.given);
  } else if (step->typed != nullptr) {
    out = run_cpp_step(op, *step, arguments, ready.keys).release();
  } else {
    return go_on(step, Chain(pin.table(), ready.keys));
  }
  if (!has_declined(out)) [[likely]]
    return out;
  sync_after_decline();
  return go_on(step->next, Chain(pin.table(), ready.keys));
}

FASTDISPATCH_INLINE PyObject* dispatch_bound(OpObject& op, Entrance entrance,
                                             const BoundArguments& bound, const Given& given) {
  const Parameters& parameters = *op.parameters;
  const Given canonical{bound.data(), parameters.positional | PY_VECTORCALL_ARGUMENTS_OFFSET,
                        parameters.keywords.get()};
  return dispatch(op, entrance,
                  {bound.keys(), canonical, !parameters.is_variadic, given, !bound.owns_any()});
}

/// What a vectorcall's `self` stands for.
template <class Self>
FASTDISPATCH_INLINE std::pair<OpObject&, Entrance> target_of(PyObject* self) noexcept {
  if constexpr (std::is_same_v<Self, OpObject>) return {as_op(self), {0, Caller::User}};
  const auto& below = *reinterpret_cast<BelowObject*>(self);
  return {*below.op, {below.start, Caller::Handler}};
}

template <class Self>
FASTDISPATCH_NOINLINE PyObject* bind_and_call(PyObject* self, PyObject* const* values,
                                              std::size_t count, PyObject* keywords) noexcept {
  return entry_point([&] {
    const auto [op, entrance] = target_of<Self>(self);
    const Given given{values, count, keywords};
    BoundArguments bound(op);
    bound.bind(given);
    return Ref::steal(dispatch_bound(op, entrance, bound, given));
  });
}

/// For an op with so many parameters, none of them keyword-only. If the caller gives them all by
/// position and none needs converting, its own vector goes straight to the kernel.
template <class Self, std::size_t kCount>
PyObject* call_positional(PyObject* self, PyObject* const* values, std::size_t count,
                          PyObject* keywords) noexcept {
  const auto [op, entrance] = target_of<Self>(self);
  Word keys = 0;
  const bool is_canonical =
      keywords == nullptr && PyVectorcall_NARGS(count) == kCount &&
      op.parameters->take_as_is(std::span<PyObject* const, kCount>(values, kCount), keys);
  if (!is_canonical) [[unlikely]]
    return bind_and_call<Self>(self, values, count, keywords);
  try {
    const Given given{values, count, nullptr};
    return dispatch(op, entrance, {keys, given, true, given, true});
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

template <class Self>
vectorcallfunc vectorcall_for(const Parameters& parameters) noexcept {
  constexpr std::array kUnrolled{call_positional<Self, 0>, call_positional<Self, 1>,
                                 call_positional<Self, 2>, call_positional<Self, 3>,
                                 call_positional<Self, 4>};
  const bool is_unrolled =
      parameters.positional == parameters.count && parameters.count < kUnrolled.size();
  return is_unrolled ? kUnrolled[parameters.count] : bind_and_call<Self>;
}

Ref make_object(OpImpl& impl) {
  PyTypeObject* const type = as_type(package.op_class);
  auto parameters = std::make_unique<Parameters>(impl.schema);
  Ref name = make_text(impl.name);
  Ref tags = make_word(package.tag_set_class, detail::Access::inside(impl.tags));
  Ref object = Ref::checked(type->tp_alloc(type, 0));
  OpObject& op = as_op(object.get());
  op.vectorcall = choose_vectorcall(*parameters);
  op.impl = detail::OpPtr::share(&impl).detach();
  op.parameters = parameters.release();
  op.name = name.release();
  op.tags = tags.release();
  call_method(object.get(), interned<"_describe">());
  return object;
}

}  // namespace

OpObject& object_of(OpImpl& op) {
  void* object = op.python.load();
  if (object == nullptr) [[unlikely]] {
    Ref made = make_object(op);
    if (op.python.compare_exchange_strong(object, made.get())) {
      defer_counting(made.get());  // its cycle already leaves it to the collector
      object = made.release();
    }
  }
  return *static_cast<OpObject*>(object);
}

vectorcallfunc choose_vectorcall(const Parameters& parameters) noexcept {
  return vectorcall_for<OpObject>(parameters);
}

vectorcallfunc choose_below_vectorcall(const Parameters& parameters) noexcept {
  return vectorcall_for<BelowObject>(parameters);
}

PyObject* call_bound(OpObject& op, const BoundArguments& bound, const Given& given, Caller caller) {
  return dispatch_bound(op, {0, caller}, bound, given);
}

PyObject* run_step(const Step& step, const BoundCall& call, Word backend, ThreadState& state) {
  const PythonScope scope(state, step.gate != 0);
  return step.kernel->is_python ? run_python_step(step, call)
                                : run_cpp_step(call.op, step, call.arguments, backend).release();
}

}  // namespace fastdispatch::python
