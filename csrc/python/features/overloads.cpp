// fd.overloads, which picks an op by its arguments.
#include <structmember.h>

#include "core/base/text.h"
#include "fastdispatch/errors.h"
#include "python/call/call.h"
#include "python/features/features.h"

namespace fastdispatch::python {
namespace {

struct OverloadsObject {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* ops;  // a tuple
};

constinit PyTypeObject* overloads_type = nullptr;

PyObject* ops_in(PyObject* self) noexcept { return reinterpret_cast<OverloadsObject*>(self)->ops; }

bool has_keys_throughout(PyObject* value, const Type& type) {
  if (!detail::has_keys(type)) return true;
  if (type.kind == Type::Kind::Tensor) return keys_of(value) != 0;
  if (type.kind == Type::Kind::Optional)
    return value == Py_None || has_keys_throughout(value, *type.element);
  if (!is_list_or_tuple(value)) return false;  // an outer list has changed since it was bound
  for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i) {
    if (!has_keys_throughout(item.get(), *type.element)) return false;
  }
  return true;
}

bool has_key_on_every_tensor(const OpObject& op, const BoundArguments& bound) {
  for (std::size_t i = 0; i < op.parameters->count; ++i) {
    const Parameter& parameter = op.parameters->list[i];
    if (bound[i] == parameter.default_value.get()) continue;
    if (!has_keys_throughout(bound[i], *parameter.type)) return false;
  }
  return true;
}

[[noreturn]] FASTDISPATCH_COLD void throw_no_overload(PyObject* ops, const Given& given) {
  std::string message = "no overload takes these arguments:";
  for (PyObject* op : items_of(ops)) {
    try {
      BoundArguments(as_op(op)).bind(given);
    } catch (const TypeError& error) {
      message += detail::concat("\n  ", error.what());
    }
  }
  throw TypeError(message);
}

PyObject* call_overloads(PyObject* self, PyObject* const* values, std::size_t count,
                         PyObject* keywords) noexcept {
  return entry_point([&] {
    const Given given{values, count, keywords};
    PyObject* first_that_binds = nullptr;
    for (PyObject* op : items_of(ops_in(self))) {
      BoundArguments bound(as_op(op));
      if (!bound.try_bind(given)) continue;
      if (has_key_on_every_tensor(as_op(op), bound))
        return Ref::steal(call_bound(as_op(op), bound, given));
      if (first_that_binds == nullptr) first_that_binds = op;
    }
    if (first_that_binds == nullptr) throw_no_overload(ops_in(self), given);
    return Ref::steal(PyObject_Vectorcall(first_that_binds, values, count, keywords));
  });
}

PyObject* overloads(PyObject*, PyObject* ops) noexcept {
  return entry_point([&] {
    if (items_of(ops).empty()) throw TypeError("overloads needs at least one op");
    for (PyObject* op : items_of(ops)) op_from_python(op);
    Ref object = Ref::checked(overloads_type->tp_alloc(overloads_type, 0));
    auto& made = *reinterpret_cast<OverloadsObject*>(object.get());
    made.vectorcall = call_overloads;
    made.ops = Py_NewRef(ops);
    return object;
  });
}

int traverse_overloads(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(ops_in(self));
  return 0;
}

void deallocate_overloads(PyObject* self) noexcept {
  PyObject_GC_UnTrack(self);
  const Ref ops = Ref::steal(ops_in(self));
  free_object(self);
}

PyObject* repr_overloads(PyObject* self) noexcept {
  return PyUnicode_FromFormat("overloads%R", ops_in(self));
}

}  // namespace

void add_overloads(PyObject* module) {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET,
                                   offsetof(OverloadsObject, vectorcall), READONLY, nullptr},
                                  {}};
  PyType_Slot slots[] = {{Py_tp_members, members},
                         slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_repr, repr_overloads),
                         slot(Py_tp_traverse, traverse_overloads),
                         slot(Py_tp_dealloc, deallocate_overloads),
                         {}};
  constexpr unsigned kFlags = kFinalType | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL;
  overloads_type = as_type(
      add_type(module, {"fastdispatch._core.Overloads", sizeof(OverloadsObject), 0, kFlags, slots})
          .release());

  static PyMethodDef functions[] = {
      {"overloads", function_cast<PyCFunction>(overloads), METH_VARARGS,
       "overloads(*ops)\n--\n\n"
       "Return a callable that picks one of ``ops`` by its arguments.\n\n"
       "It takes the first that binds with a key on every ``Tensor`` argument, and else the first\n"
       "that binds."},
      {}};
  check_status(PyModule_AddFunctions(module, functions));
}

}  // namespace fastdispatch::python
