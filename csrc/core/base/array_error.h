// Errors about one array. A tensor does not know which argument it is, but its caller does.
#pragma once

#include <string>

#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

template <class Base>
class FASTDISPATCH_VISIBLE ArrayError : public Base {
 public:
  ArrayError(const void* python_object, const std::string& message)
      : Base(message), python_object(python_object) {}

  const void* python_object;  // only to compare; null for a tensor that C++ made
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
