// Kernels, bodies and fallbacks written in Python.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "core/dispatch/kernel.h"
#include "python/arguments/kernel_arguments.h"

namespace fastdispatch::python {

/// A callable, and which of the op's parameters it takes.
struct Callee {
  /// The first parameter that it lacks and that is not at its default, or null. For such a call it
  /// declines.
  const Parameter* missed_parameter(const BoundCall& call) const;

  const SharedRef function;
  const std::vector<bool> takes;  // for each parameter; empty if it takes them all
};

class PythonKernel : public detail::Kernel {
 public:
  /// `takes` is a tuple of bools, or None for all. If it is Ellipsis, `callable` is the package's
  /// LazyKernel, which stands for a function that is named by a string.
  PythonKernel(Ref callable, Role its_role, PyObject* takes = Py_None);
  ~PythonKernel() override { delete callee_.load(); }

  /// Returns null if it raised.
  virtual PyObject* run(const BoundCall& call) const;

  /// For reports, which must neither import a string's function nor settle which one it is. Null
  /// if that cannot be told yet.
  std::shared_ptr<const Callee> likely_callee() const;

  /// Shows the collector what it holds.
  int traverse(visitproc visit, void* arg) const noexcept;

  const SharedRef registered;
  std::optional<SharedRef> kept_code;  // so that no other object gets the address in Kernel::code

 private:
  /// Loads a string's function the first time.
  const Callee& callee() const;
  std::unique_ptr<const Callee> ask(PyObject* method) const;

  /// Null unless calls can go straight to it.
  void* direct_entry(const Callee& callee) const noexcept;

  mutable std::atomic<const Callee*> callee_{nullptr};
};

/// Null for a C++ kernel, and for the steps of modes and wrappers.
inline const PythonKernel* as_python(const detail::Kernel& kernel) noexcept {
  return kernel.is_python && !kernel.is_hook() ? static_cast<const PythonKernel*>(&kernel)
                                               : nullptr;
}

/// Runs a step whose kernel is_python, for run_step. Returns null if it raised.
PyObject* run_python_step(const detail::Step& step, const BoundCall& call);

/// The same for a boxed call, from any thread.
bool run_from_cpp(const Op& handle, Stack& stack, const detail::Step& step, Word backend);

}  // namespace fastdispatch::python
