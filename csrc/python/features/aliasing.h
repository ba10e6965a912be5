// fd.return_and_correct_aliasing, which makes a wrapper's result obey the schema's alias marks.
#pragma once

#include <cstddef>
#include <vector>

#include "fastdispatch/schema.h"
#include "python/runtime/ref.h"

namespace fastdispatch::python {

/// A return that shares an alias set with an argument.
struct AliasedReturn {
  std::size_t index;
  std::vector<std::size_t> arguments;  // several only if the schema leaves a choice
  bool is_write;
  bool is_list;
};

/// Computed once for each op, and empty for most.
struct AliasMap {
  explicit AliasMap(const Schema& schema);

  std::vector<AliasedReturn> returns;
};

void add_aliasing(PyObject* module);

}  // namespace fastdispatch::python
