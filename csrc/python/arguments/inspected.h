// Visits the objects of an argument that dispatch looks at.
#pragma once

#include "core/dispatch/op_impl.h"
#include "python/arrays/class_traits.h"

namespace fastdispatch::python {

/// Calls `visit(object, index)` on each but None. The index is that of the outermost list, or -1.
template <class Visit>
void for_each_inspected(PyObject* value, const Type& type, const Visit& visit,
                        Py_ssize_t index = -1) {
  if (value == Py_None || !detail::has_keys(type)) return;
  if (type.kind == Type::Kind::Optional)
    return for_each_inspected(value, *type.element, visit, index);
  const bool is_list = type.kind == Type::Kind::List;
  if (is_list ? !is_list_or_tuple(value) : !is_exact_sequence(value)) return visit(value, index);
  for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i) {
    if (is_list) {
      for_each_inspected(item.get(), *type.element, visit, index < 0 ? i : index);
    } else if (item.get() != Py_None) {
      visit(item.get(), index < 0 ? i : index);
    }
  }
}

}  // namespace fastdispatch::python
