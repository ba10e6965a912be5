#include "python/call/python_kernel.h"

#include "core/registry/registry.h"
#include "python/arguments/boxing.h"
#include "python/arrays/array_export.h"
#include "python/arrays/watched_tensors.h"
#include "python/call/call.h"
#include "python/call/modes_and_wrappers.h"

namespace fastdispatch::python {
namespace {

std::unique_ptr<const Callee> make_callee(PyObject* function, PyObject* takes) {
  std::vector<bool> flags;
  for (Py_ssize_t i = 0; const Ref flag = PyTuple_Check(takes) ? item_at(takes, i) : Ref(); ++i)
    flags.push_back(flag.get() == Py_True);
  return std::unique_ptr<const Callee>(
      new Callee{SharedRef(Ref::share(function)), std::move(flags)});
}

}  // namespace

const Parameter* Callee::missed_parameter(const BoundCall& call) const {
  for (std::size_t i = 0; i < takes.size(); ++i) {
    if (!takes[i] && !is_at_default(call, i)) return &call.op.parameters->list.at(i);
  }
  return nullptr;
}

PythonKernel::PythonKernel(Ref callable, Role its_role, PyObject* takes)
    : registered(std::move(callable)) {
  role = its_role;
  is_python = true;
  entries.plain.boxed = run_from_cpp;
  if (takes == Py_Ellipsis) return;
  callee_ = make_callee(registered.get(), takes).release();
  python = direct_entry(*callee_);
}

void* PythonKernel::direct_entry(const Callee& callee) const noexcept {
  return role != Role::Fallback && callee.takes.empty() ? callee.function.get() : nullptr;
}

std::unique_ptr<const Callee> PythonKernel::ask(PyObject* method) const {
  const Ref found = call_method(registered.get(), method);
  if (found.get() == Py_None) return nullptr;
  return make_callee(item_at(found.get(), 0).get(), item_at(found.get(), 1).get());
}

const Callee& PythonKernel::callee() const {
  const Callee* known = callee_.load(std::memory_order_acquire);
  if (known != nullptr) [[likely]]
    return *known;
  // No lock is held, so none can deadlock with the import lock. Threads that race here all adopt
  // the first one's result.
  auto made = ask(interned<"load">());
  if (!callee_.compare_exchange_strong(known, made.get())) return *known;
  known = made.release();
  detail::set_python_entry(const_cast<PythonKernel&>(*this), direct_entry(*known));
  return *known;
}

std::shared_ptr<const Callee> PythonKernel::likely_callee() const {
  const Callee* const known = callee_.load(std::memory_order_acquire);
  if (known == nullptr) return ask(interned<"peek">());
  return {known, [](const Callee*) {}};
}

PyObject* PythonKernel::run(const BoundCall& call) const {
  const Callee& target = callee();
  if (role == Role::Fallback) return call_handler(target.function.get(), nullptr, call);
  if (role == Role::Body) return call_body(target.function.get(), call);
  if (target.missed_parameter(call) != nullptr) return Py_NewRef(Py_NotImplemented);
  return call_canonical(target.function.get(), call, target.takes);
}

int PythonKernel::traverse(visitproc visit, void* arg) const noexcept {
  Py_VISIT(registered.get());
  if (const Callee* const known = callee_.load()) Py_VISIT(known->function.get());
  return 0;
}

PyObject* run_python_step(const detail::Step& step, const BoundCall& call) {
  if (const PythonKernel* const kernel = as_python(*step.kernel)) return kernel->run(call);
  return step.kernel->role == detail::Kernel::Role::Modes ? run_modes(call) : run_wrappers(call);
}

bool run_from_cpp(const Op& handle, Stack& stack, const detail::Step& step, Word backend) {
  const WithGil gil;
  const PythonScope scope;
  ThreadState& state = state_for_call();
  OpObject& op = object_of(detail::impl_of(handle));
  const HandledCall handled = handled_call(op, state).value_or(HandledCall());
  ArgumentVector arguments(op.parameters->count);
  read_arguments(op, stack, backend, arguments);
  Ref out;
  {
    const PythonTurn turn(stack);
    out = Ref::checked(run_step(step, {op, arguments.data(), 0, handled.form}, backend, state));
  }
  for (std::size_t i = 0; op.parameters->writes && i < stack.size(); ++i) {
    if (op.impl->schema.arguments[i].is_write) check_unchanged(stack[i], arguments.data()[i]);
  }
  if (out.get() == Py_NotImplemented || out.get() == refusal()) return false;
  replace_with_results(op, *step.kernel, out.get(), stack, handled.result);
  return true;
}

}  // namespace fastdispatch::python
