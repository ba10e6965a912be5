// The base of fd.ops, which finds an op by its name in one probe.
#include "core/registry/registry.h"
#include "fastdispatch/errors.h"
#include "python/bindings/bindings.h"
#include "python/call/call.h"
#include "python/runtime/definitions.h"

namespace fastdispatch::python {
namespace {

/// Null if there is none.
Ref find_op(PyObject* name) {
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, &size) : nullptr;
  if (text == nullptr) {
    PyErr_Clear();
    return {};
  }
  const detail::OpPtr op = detail::find_op({text, static_cast<std::size_t>(size)});
  return op ? Ref::share(as_object(&object_of(*op))) : Ref();
}

PyObject* subscript(PyObject* self, PyObject* key) noexcept {
  return entry_point([&] {
    Ref op = find_op(key);
    return op ? op : call_method(self, interned<"__missing__">(), key);
  });
}

PyObject* get(PyObject*, PyObject* const* given, Py_ssize_t count) noexcept {
  return entry_point([&] {
    if (count < 1 || count > 2) throw TypeError("get takes a name and an optional default");
    Ref op = find_op(given[0]);
    return op ? op : Ref::share(count == 2 ? given[1] : Py_None);
  });
}

}  // namespace

void add_op_index(PyObject* module) {
  PyMethodDef* const methods = table_of({method(
      "get", get, METH_FASTCALL,
      "get($self, name, default=None, /)\n--\n\nReturn the op of that name, or ``default``.")});
  add_type<PyObject>(module, "fastdispatch._core.OpIndex", Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                     {{Py_tp_methods, methods}, slot(Py_mp_subscript, subscript)});
}

}  // namespace fastdispatch::python
