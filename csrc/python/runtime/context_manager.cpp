#include "python/runtime/context_manager.h"

#include <array>

namespace fastdispatch::python {
namespace {

struct LastWith {
  std::uint64_t bound = 0;
  std::uint64_t entered = 0;
  const PyObject* manager = nullptr;  // only ever compared
};

constinit thread_local LastWith last_with;

/// Stands in a class for its __exit__, and binds as a method does.
struct ExitMethod {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* method;
  PyObject* manager;     // null in the class
  std::uint64_t serial;  // 0 once it has been called

  PyObject* call(PyObject* const* error, Py_ssize_t count) const noexcept {
    const PyCFunction function = reinterpret_cast<PyMethodDescrObject*>(method)->d_method->ml_meth;
    using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
    return reinterpret_cast<Fast>(reinterpret_cast<void (*)()>(function))(manager, error, count);
  }

  void on_release() const noexcept {
    const bool is_skipped = serial != 0 && last_with.entered == serial &&
                            last_with.manager == manager && PyErr_Occurred() != nullptr;
    if (!is_skipped) return;
    std::array<PyObject*, 3> error{};
    PyErr_Fetch(error.data(), &error[1], &error[2]);
    if (!Ref::steal(call(nullptr, 0))) PyErr_WriteUnraisable(manager);
    PyErr_Restore(error[0], error[1], error[2]);
  }
};

PyObject* call_exit(PyObject* self, PyObject* const* error, std::size_t count,
                    PyObject* keywords) noexcept {
  auto& bound = *reinterpret_cast<ExitMethod*>(self);
  if (bound.manager == nullptr) return PyObject_Vectorcall(bound.method, error, count, keywords);
  bound.serial = 0;
  return bound.call(error, PyVectorcall_NARGS(count));
}

PyObject* make_exit(PyTypeObject* type, PyObject* method, PyObject* manager) noexcept {
  auto* const made = reinterpret_cast<ExitMethod*>(type->tp_alloc(type, 0));
  if (made == nullptr) return nullptr;
  made->vectorcall = call_exit;
  made->method = Py_NewRef(method);
  made->manager = Py_XNewRef(manager);
  if (manager != nullptr) made->serial = ++last_with.bound;
  return as_object(made);
}

PyObject* bind_exit(PyObject* self, PyObject* manager, PyObject* type) noexcept {
  const auto& unbound = *reinterpret_cast<ExitMethod*>(self);
  if (unbound.manager != nullptr) return Py_NewRef(self);
  if (manager != nullptr && PyObject_TypeCheck(manager, PyDescr_TYPE(unbound.method)))
    return make_exit(Py_TYPE(self), unbound.method, manager);
  return Py_TYPE(unbound.method)->tp_descr_get(unbound.method, manager, type);
}

}  // namespace

std::uint64_t last_bound_exit() noexcept { return last_with.bound; }

void note_entered(PyObject* manager, std::uint64_t bound_exit) noexcept {
  last_with.entered = bound_exit;
  last_with.manager = manager;
}

PyTypeObject* insure_exit(PyObject* module, PyTypeObject* type) {
  if constexpr (!kWithMaySkipExit) return type;
  static PyTypeObject* const exit_type =
      add_holder_type<ExitMethod, &ExitMethod::method, &ExitMethod::manager>(
          module, "fastdispatch._core._ExitMethod", {slot(Py_tp_descr_get, bind_exit)});
  const Ref method = Ref::checked(PyObject_GetAttrString(as_object(type), "__exit__"));
  const Ref insured = Ref::checked(make_exit(exit_type, method.get(), nullptr));
  check_status(PyDict_SetItemString(type->tp_dict, "__exit__", insured.get()));
  PyType_Modified(type);
  return type;
}

}  // namespace fastdispatch::python
