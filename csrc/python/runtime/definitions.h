// Defining types and functions through CPython's own API.
#pragma once

#include <vector>

#include "python/runtime/ref.h"

// After Python.h, which it needs.
#include <structmember.h>

namespace fastdispatch::python {

/// The flags of a type that only this module makes objects of.
inline constexpr unsigned kFinalType =
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE;

template <class Function>
PyType_Slot slot(int id, Function* function) noexcept {
  return {id, reinterpret_cast<void*>(function)};
}

template <class Function>
PyMethodDef method(const char* name, Function* function, int flags,
                   const char* doc = nullptr) noexcept {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)), flags, doc};
}

/// The list as CPython wants it: ended by an empty item, and never freed.
template <class Definition = PyMethodDef>
Definition* table_of(std::initializer_list<Definition> definitions) {
  auto* const table = new Definition[definitions.size() + 1]{};
  std::ranges::copy(definitions, table);
  return table;
}

inline void add_function(PyObject* module, const PyMethodDef& function) {
  check_status(PyModule_AddFunctions(module, table_of({function})));
}

/// The type is never released.
template <class Struct>
PyTypeObject* add_type(PyObject* module, const char* name, unsigned flags,
                       std::vector<PyType_Slot> slots, int item_size = 0) {
  slots.emplace_back();
  PyType_Spec spec{name, sizeof(Struct), item_size, flags, slots.data()};
  PyTypeObject* const type = as_type(Ref::checked(PyType_FromSpec(&spec)).release());
  check_status(PyModule_AddType(module, type));
  return type;
}

/// The end of a tp_dealloc.
inline void free_object(PyObject* self) noexcept {
  PyTypeObject* const type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

template <class Struct, auto... kHeld>
struct Holder {
  static int traverse(PyObject* self, visitproc visit, void* arg) noexcept {
    for (PyObject* held :
         {as_object(Py_TYPE(self)), as_object(reinterpret_cast<Struct*>(self)->*kHeld)...})
      Py_VISIT(held);
    return 0;
  }

  static void deallocate(PyObject* self) noexcept {
    PyObject_GC_UnTrack(self);
    Py_TRASHCAN_BEGIN(self, deallocate);  // one may hold another, to any depth
    if constexpr (requires { &Struct::on_release; }) reinterpret_cast<Struct*>(self)->on_release();
    (Ref::steal(as_object(reinterpret_cast<Struct*>(self)->*kHeld)), ...);
    free_object(self);
    Py_TRASHCAN_END;
  }
};

/// A type whose members `kHeld` are strong references or null. It is callable if it has a member
/// `vectorcall`. A method `on_release` runs when an object goes.
template <class Struct, auto... kHeld>
PyTypeObject* add_holder_type(PyObject* module, const char* name,
                              std::vector<PyType_Slot> slots = {}) {
  unsigned flags = kFinalType | Py_TPFLAGS_HAVE_GC;
  slots.push_back(slot(Py_tp_traverse, Holder<Struct, kHeld...>::traverse));
  slots.push_back(slot(Py_tp_dealloc, Holder<Struct, kHeld...>::deallocate));
  if constexpr (requires { &Struct::vectorcall; }) {
    flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    slots.push_back(slot(Py_tp_call, PyVectorcall_Call));
    slots.push_back({Py_tp_members,
                     table_of<PyMemberDef>({{"__vectorcalloffset__", T_PYSSIZET,
                                             offsetof(Struct, vectorcall), READONLY, nullptr}})});
  }
  return add_type<Struct>(module, name, flags, std::move(slots));
}

}  // namespace fastdispatch::python
