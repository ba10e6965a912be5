#include "python/call/python_kernel.h"

#include "core/registry/registry.h"
#include "python/arguments/boxing.h"
#include "python/arrays/python_tensor.h"
#include "python/call/modes_and_wrappers.h"
#include "python/guards/guard_list.h"

namespace fastdispatch::python {
namespace {

using Role = detail::Kernel::Role;

PyObject* call_fallback(PyObject* fallback, const BoundCall& call) {
  const Ref args = canonical_args(call);
  const Ref kwargs = canonical_kwargs(call);
  PyObject* vector[] = {nullptr, as_object(&call.op), args.get(), kwargs.get()};
  return PyObject_Vectorcall(fallback, vector + 1, 3 | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
}

}  // namespace

bool run_from_cpp(const Op& handle, Stack& stack, const detail::Step& step, Word backend) {
  const WithGil gil;
  state_for_call();
  OpObject& op = object_of(detail::impl_of(handle));
  ArgumentVector arguments(op.parameters->count);
  read_arguments(op, stack, backend, arguments);
  const Ref out = Ref::steal(run_python_step(step, {op, arguments.data()}));
  const auto catch_up = [&] {
    synced_state();  // the kernel may have run code in another context
    for (const Value& value : stack) for_each_tensor(value, drop_view_if_moved);
  };
  if (!out) {
    const PythonError error;
    catch_up();
    throw PythonError(error);
  }
  catch_up();
  if (out.get() == Py_NotImplemented) return false;
  replace_with_results(op, *step.kernel, out.get(), stack);
  return true;
}

PythonKernel::PythonKernel(Ref callable, Role its_role, std::vector<bool> taken)
    : function(std::move(callable)), takes(std::move(taken)) {
  role = its_role;
  is_python = true;
  entries.plain.boxed = run_from_cpp;
  if (role != Role::Fallback && takes.empty()) python = function.get();
}

const Parameter* PythonKernel::missed_parameter(const BoundCall& call) const {
  for (std::size_t i = 0; i < takes.size(); ++i) {
    if (!takes[i] && !is_at_default(call, i)) return &call.op.parameters->list[i];
  }
  return nullptr;
}

PyObject* run_python_step(const detail::Step& step, const BoundCall& call) {
  const PythonKernel* const kernel = as_python(*step.kernel);
  switch (step.kernel->role) {
    case Role::Modes: return run_modes(call);
    case Role::Wrappers: return run_wrappers(call);
    case Role::Fallback: return call_fallback(kernel->function.get(), call);
    case Role::Body: return call_body(kernel->function.get(), call);
    case Role::Kernel: break;
  }
  if (kernel->missed_parameter(call) != nullptr) return Py_NewRef(Py_NotImplemented);
  return call_canonical(kernel->function.get(), call, kernel->takes);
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
