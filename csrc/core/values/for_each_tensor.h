// Visits the tensors in a value, inside lists too.
#pragma once

#include "fastdispatch/value.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

template <class Visit>
void for_each_tensor(const Value& value, const Visit& visit) {
  if (value.is_tensor()) visit(value.tensor());
  if (value.kind() != Value::Kind::List) return;
  for (const Value& item : value.list()) for_each_tensor(item, visit);
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
