// A context variable that is quick to write.
//
// ContextVar.set copies part of an immutable map, which costs more than the rest of a guard. So
// the variable holds a cell, which is written in place while no other context can see it.
#pragma once

#include "python/runtime/ref.h"

namespace fastdispatch::python {

class ContextCell {
 public:
  /// Once, before any other use.
  void create(const char* name);

  /// None until it is set.
  Ref get() const;

  /// Returns what held the old value, so that the caller can choose when its finalisers run.
  [[nodiscard]] Ref set(PyObject* value);

 private:
  Ref cell() const;

  PyObject* variable_ = nullptr;
};

}  // namespace fastdispatch::python
