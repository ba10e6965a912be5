// A Python object as an fd::Tensor.
#pragma once

#include "fastdispatch/value.h"
#include "python/arrays/class_traits.h"

namespace fastdispatch::python {

/// Takes any object, with its keys and its class's traits. Its memory is looked for only when C++
/// asks.
Tensor make_tensor(PyObject* object, Word keys, Traits traits);

/// Tells the array's library that a kernel has written it, if C++ has seen its memory.
void mark_written(const Tensor& tensor);

/// For when Python code has had the tensor. If that moved its memory, C++ will look for it afresh.
void drop_view_if_moved(const Tensor& tensor);

template <class Visit>
void for_each_tensor(const Value& value, const Visit& visit) {
  if (value.is_tensor()) visit(value.tensor());
  if (value.kind() != Value::Kind::List) return;
  for (const Value& item : value.list()) for_each_tensor(item, visit);
}

}  // namespace fastdispatch::python
