// fd.include and fd.exclude.
#include "core/base/text.h"
#include "python/bindings/bindings.h"
#include "python/guards/guard_list.h"
#include "python/runtime/context_manager.h"

namespace fastdispatch::python {
namespace {

struct GuardObject {
  PyObject ob_base;
  Effect effect;
};

constinit PyTypeObject* guard_type = nullptr;

const Effect& effect_of(PyObject* self) noexcept {
  return reinterpret_cast<GuardObject*>(self)->effect;
}

Ref make_guard(const Effect& effect) {
  Ref guard = Ref::checked(as_object(PyObject_New(GuardObject, guard_type)));
  reinterpret_cast<GuardObject*>(guard.get())->effect = effect;
  return guard;
}

Word word_from(PyObject* const* keys, Py_ssize_t count) {
  return detail::word_of(key_set_from_python({keys, static_cast<std::size_t>(count)}));
}

PyObject* include(PyObject*, PyObject* const* keys, Py_ssize_t count) noexcept {
  return entry_point([&] { return make_guard({.included = word_from(keys, count)}); });
}

PyObject* exclude(PyObject*, PyObject* const* layers, Py_ssize_t count) noexcept {
  return entry_point([&] {
    const Word word = word_from(layers, count);
    if ((word & detail::kBackendMask) != 0) detail::throw_not_a_layer(word, "exclude");
    return make_guard({.excluded = word});
  });
}

PyObject* enter_guard(PyObject* self, PyObject*) noexcept {
  return entry_point([&] {
    enter(self, effect_of(self));
    return Ref::share(self);
  });
}

/// Holds a guard while a generator runs, and only then. The guards that the generator itself
/// entered leave and return with it, in their order.
struct Resumable {
  PyObject ob_base;
  PyObject* guard;      // a copy, so that no other entry has this owner
  PyObject* suspended;  // null before the first run
};

constinit PyTypeObject* resumable_type = nullptr;

PyObject* resumable(PyObject*, PyObject* guard) noexcept {
  return entry_point([&] {
    if (!Py_IS_TYPE(guard, guard_type)) throw TypeError("resumable takes a guard");
    Ref object = Ref::checked(resumable_type->tp_alloc(resumable_type, 0));
    reinterpret_cast<Resumable*>(object.get())->guard = make_guard(effect_of(guard)).release();
    return object;
  });
}

PyObject* enter_resumable(PyObject* self, PyObject*) noexcept {
  return entry_point([&] {
    auto& held = *reinterpret_cast<Resumable*>(self);
    const Ref suspended = Ref::steal(std::exchange(held.suspended, nullptr));
    suspended ? resume(suspended.get()) : enter(held.guard, effect_of(held.guard));
    return none();
  });
}

PyObject* leave_resumable(PyObject* self, PyObject* const*, Py_ssize_t) noexcept {
  return entry_point([&] {
    auto& held = *reinterpret_cast<Resumable*>(self);
    Ref::steal(std::exchange(held.suspended, suspend(held.guard).release()));
    return none();
  });
}

PyObject* decorate(PyObject* self, PyObject* args, PyObject* kwargs) noexcept {
  const Ref bound = Ref::steal(PyMethod_New(package.decorate, self));
  return bound ? PyObject_Call(bound.get(), args, kwargs) : nullptr;
}

PyObject* repr_guard(PyObject* self) noexcept {
  return entry_point([&] {
    const Effect& effect = effect_of(self);
    std::vector<std::string> keys;
    for (const Key key : detail::key_set_of(effect.included | effect.excluded).keys())
      keys.push_back(detail::in_quotes(key.name()));
    return make_text(
        detail::concat(effect.excluded != 0 ? "exclude(" : "include(", detail::join(keys), ")"));
  });
}

}  // namespace

void add_guards(PyObject* module) {
  guard_type = add_type<GuardObject>(module, "fastdispatch._core.Guard", kFinalType,
                                     {with_methods<enter_guard, leave_owner>(),
                                      slot(Py_tp_call, decorate), slot(Py_tp_repr, repr_guard)});
  resumable_type = add_holder_type<Resumable, &Resumable::guard, &Resumable::suspended>(
      module, "fastdispatch._core.Resumable", {with_methods<enter_resumable, leave_resumable>()});
  insure_exit(module, guard_type);
  insure_exit(module, resumable_type);
  add_function(module, method("resumable", resumable, METH_O));
  add_function(
      module,
      method(
          "include", include, METH_FASTCALL,
          "include(*keys)\n--\n\n"
          "Return a guard that turns layers on, and sets the backend of calls that have none.\n\n"
          "A guard is a context manager, and a decorator for functions, generators and "
          "coroutines.\n"
          "It can be reused, nested and shared by threads."));
  add_function(module, method("exclude", exclude, METH_FASTCALL,
                              "exclude(*layers)\n--\n\n"
                              "Return a guard that turns layers off, whatever turned them on."));
}

}  // namespace fastdispatch::python
