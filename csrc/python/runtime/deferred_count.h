// Lets free threads load a shared object without fighting over its reference count.
//
// The collector finds such uncounted references by reading frames, but CPython 3.14 skips those of
// frozen generators, and can free what they hold. What exists at a gc.freeze() is frozen with them,
// so only the objects made after one must stay counted.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

/// Once, at import.
void watch_for_freezing();

/// Only the collector can then free the object. Does nothing before 3.14, or where there is a GIL.
void defer_counting(PyObject* object) noexcept;

}  // namespace fastdispatch::python
