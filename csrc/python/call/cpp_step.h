// What surrounds a C++ kernel that is given Python's arrays.
#pragma once

#include "fastdispatch/op.h"
#include "fastdispatch/stack.h"
#include "python/arguments/boxing.h"

namespace fastdispatch::python {

/// Runs one C++ kernel. Returns NotImplemented if it declines.
Ref run_cpp_step(detail::ThreadState& state, const OpObject& op, const detail::Step& step,
                 PyObject* const* arguments, Word backend, const KeptResult* kept = nullptr);

/// The core's hook for a kernel that asked to run without the GIL, however it was reached.
bool run_without_gil(const Op& op, Stack& stack, const detail::Step& step, Word backend);

}  // namespace fastdispatch::python
