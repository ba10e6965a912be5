// Context managers that Ctrl-C cannot leave entered.
//
// Python handles signals between any two lines of a Python __enter__ or __exit__, so ours are in C.
// From 3.14 it also handles them just after a `with` has called __enter__, and if a handler raises
// there, it drops the bound __exit__ without a call. So that object then makes the call itself.
#pragma once

#include <cstdint>

#include "python/runtime/definitions.h"

namespace fastdispatch::python {

inline constexpr bool kWithMaySkipExit = PY_VERSION_HEX >= 0x030E0000;

/// Tells which __exit__ this thread bound last. A `with` binds it just before it enters.
std::uint64_t last_bound_exit() noexcept;
void note_entered(PyObject* manager, std::uint64_t bound_exit) noexcept;

template <auto kEnter>
PyObject* enter_and_note(PyObject* self, PyObject*) noexcept {
  if constexpr (!kWithMaySkipExit) return kEnter(self, nullptr);
  const std::uint64_t bound_exit = last_bound_exit();
  PyObject* const out = kEnter(self, nullptr);
  if (out != nullptr) note_entered(self, bound_exit);
  return out;
}

/// The methods of a context manager. Its type must go through `insure_exit`.
template <auto kEnter, auto kExit>
PyType_Slot with_methods() {
  return {Py_tp_methods, table_of({method("__enter__", enter_and_note<kEnter>, METH_NOARGS),
                                   method("__exit__", kExit, METH_FASTCALL)})};
}

PyTypeObject* insure_exit(PyObject* module, PyTypeObject* type);

}  // namespace fastdispatch::python
