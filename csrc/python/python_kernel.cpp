#include "python/python_kernel.h"

#include "core/registry.h"
#include "python/context.h"
#include "python/values.h"

namespace fastdispatch::python {
namespace {

using Role = detail::Kernel::Role;

PyObject* call_fallback(PyObject* fallback, const BoundCall& call) {
  const Parameters& parameters = *call.op.parameters;
  const Ref args = make_tuple({call.arguments, parameters.positional});
  const Ref kwargs = Ref::checked(PyDict_New());
  for (std::size_t i = parameters.positional; i < parameters.count; ++i)
    check_status(PyDict_SetItem(kwargs.get(), parameters.list[i].name.get(), call.arguments[i]));
  PyObject* vector[] = {nullptr, as_object(&call.op), args.get(), kwargs.get()};
  return PyObject_Vectorcall(fallback, vector + 1, 3 | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
}

/// The boxed entry of every Python step.
bool run_from_cpp(const Op& handle, Stack& stack, const detail::Step& step, Word backend) {
  const WithGil gil;
  state_for_call();
  OpObject& op = object_of(detail::impl_of(handle));
  ArgumentVector arguments(op.parameters->count);
  read_arguments(op, stack, backend, arguments);
  const Ref out = Ref::steal(run_python_step(step, {op, arguments.data()}));
  if (!out) {
    const PythonError error;
    synced_state();
    throw PythonError(error);
  }
  synced_state();  // the kernel may have run code in another context
  if (out.get() == Py_NotImplemented) return false;
  replace_with_results(op, *step.kernel, out.get(), stack);
  return true;
}

}  // namespace

PythonKernel::PythonKernel(Ref callable, Role its_role) : function(std::move(callable)) {
  role = its_role;
  is_python = true;
  entries.plain.boxed = run_from_cpp;
  if (role == Role::Kernel) python = function.get();
}

PyObject* run_python_step(const detail::Step& step, const BoundCall& call) {
  const auto& kernel = static_cast<const PythonKernel&>(*step.kernel);
  if (kernel.role == Role::Fallback) return call_fallback(kernel.function.get(), call);
  const Parameters& parameters = *call.op.parameters;
  return PyObject_Vectorcall(kernel.function.get(), call.arguments, parameters.positional,
                             parameters.keywords.get());
}

int visit_own_kernels(const OpImpl& op, visitproc visit, void* arg) noexcept {
  // Nothing waits for Python while it holds the registry's lock, so the collector may take it.
  for (const auto& kernel : detail::kernels_of(op)) {
    if (kernel->is_python && !kernel->shared)
      Py_VISIT(static_cast<const PythonKernel&>(*kernel).function.get());
  }
  return 0;
}

}  // namespace fastdispatch::python
