// Kernels, bodies and fallbacks written in Python.
#pragma once

#include <vector>

#include "core/dispatch/kernel.h"
#include "python/arguments/kernel_arguments.h"

namespace fastdispatch::python {

struct PythonKernel final : detail::Kernel {
  PythonKernel(Ref callable, Role its_role, std::vector<bool> taken = {});

  /// The first parameter that it lacks and that is not at its default, or null.
  const Parameter* missed_parameter(const BoundCall& call) const;

  const SharedRef function;
  const std::vector<bool> takes;  // for each parameter; empty if it takes them all
};

/// Null for a C++ kernel, and for the steps of modes and wrappers.
inline const PythonKernel* as_python(const detail::Kernel& kernel) noexcept {
  return kernel.is_python && !kernel.is_hook() ? static_cast<const PythonKernel*>(&kernel)
                                               : nullptr;
}

/// Runs a step whose kernel is_python. Returns null if it raised.
PyObject* run_python_step(const detail::Step& step, const BoundCall& call);

/// The same for a boxed call.
bool run_from_cpp(const Op& handle, Stack& stack, const detail::Step& step, Word backend);

/// Shows the collector the functions that only this op holds.
int visit_own_kernels(const OpImpl& op, visitproc visit, void* arg) noexcept;

}  // namespace fastdispatch::python
