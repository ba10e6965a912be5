// Kernels and fallbacks written in Python.
#pragma once

#include <memory>

#include "core/kernel.h"
#include "python/bind_arguments.h"

namespace fastdispatch::python {

struct PythonKernel final : detail::Kernel {
  PythonKernel(Ref function, Role role);

  const SharedRef function;
};

/// A call whose arguments are bound.
struct BoundCall {
  OpObject& op;
  PyObject* const* arguments;  // one for each parameter
};

/// Runs a step whose kernel is a PythonKernel. Returns null if it raised.
PyObject* run_python_step(const detail::Step& step, const BoundCall& call);

/// Shows the collector the functions that only this op holds.
int visit_own_kernels(const OpImpl& op, visitproc visit, void* arg) noexcept;

}  // namespace fastdispatch::python
