// The profiler's two layers. Their fallback walks the rest of the chain itself, timing each step.
//
// The top one sees every call begin. `op.below` enters the chain under it, so the bottom one is
// there to pick such a call up again before the backend. Neither carries a call into the other
// language, which would convert its arguments and results.
#include "core/dispatch/boxed_check.h"
#include "core/registry/registry.h"
#include "fastdispatch/detail/pin.h"
#include "fastdispatch/errors.h"
#include "python/bindings/bindings.h"
#include "python/call/call_report.h"
#include "python/call/cpp_step.h"
#include "python/call/python_kernel.h"
#include "python/features/profile_record.h"
#include "python/guards/guard_list.h"

namespace fastdispatch::python {
namespace {

using detail::Chain;
using detail::Step;
using Entry = Span::Entry;

constinit std::atomic<Word> top_layer{0};
constinit std::atomic<Word> bottom_layer{0};

/// `run` takes a step and the backend, and says whether it took the call. If none does, `fail` gets
/// the chain to report, and throws.
template <class Run, class Fail>
void walk_timed(const OpImpl& op, Word keys, ThreadState& state, Entry entry, const Run& run,
                const Fail& fail) {
  const detail::Pin pin(op, state);
  ThreadState unprofiled = state;
  unprofiled.cpp.excluded |= top_layer | bottom_layer;
  const Word layer = entry == Entry::Top ? top_layer : bottom_layer;
  const auto start = static_cast<unsigned>(std::countr_zero(layer));
  const Chain chain(pin.table(), keys, unprofiled, start);

  Span call(op, entry, state.handlers.running);
  for (const Step* step = chain.first(); step->kernel != nullptr; step = chain.after(*step)) {
    const detail::HandlerScope scope(state, op, *step);
    Span kernel(op, pin.table(), *step, state.handlers.running);
    kernel.outcome = run(*step, chain.backend());
    if (kernel.outcome == Outcome::Declined) continue;
    call.outcome = kernel.outcome;
    return;
  }
  fail(Chain(pin.table(), keys, unprofiled, entry == Entry::Top ? 0 : start));
}

/// Binds a fallback's `args` and `kwargs` again, and hands `use` the result.
template <class Use>
void with_bound(const OpObject& op, PyObject* args, PyObject* kwargs, const Use& use) {
  const std::span<PyObject* const> positional = items_of(args);
  const auto named = static_cast<std::size_t>(PyDict_GET_SIZE(kwargs));
  ArgumentVector values(positional.size() + named);
  ArgumentVector names(named);
  std::ranges::copy(positional, values.data());
  Py_ssize_t position = 0;
  for (std::size_t i = 0; i < named; ++i)
    PyDict_Next(kwargs, &position, &names[i], &values[positional.size() + i]);
  const Ref keywords = named != 0 ? python::make_tuple({names.data(), named}) : Ref();
  BoundArguments bound(op);
  bound.bind({values.data(), positional.size(), keywords.get()});
  use(bound);
}

template <Entry kEntry>
PyObject* profile_python_call(PyObject*, PyObject* const* given, Py_ssize_t count) noexcept {
  return entry_point([&] {
    if (count != 3 || !PyTuple_Check(given[1]) || !PyDict_Check(given[2]))
      throw TypeError("a fallback takes an op, a tuple and a dict");
    OpObject& op = op_from_python(given[0]);
    Ref out;
    with_bound(op, given[1], given[2], [&](const BoundArguments& bound) {
      const BoundCall call{op, bound.data()};
      const auto run = [&](const Step& step, Word backend) {
        out = step.kernel->is_python ? Ref::steal(run_python_step(step, call))
                                     : run_cpp_step(op, step, call.arguments, backend);
        if (!out) return Outcome::Raised;
        return out.get() == Py_NotImplemented ? Outcome::Declined : Outcome::Returned;
      };
      walk_timed(*op.impl, bound.keys(), state_for_call(), kEntry, run,
                 [&](Chain chain) { throw_no_kernel(call, chain); });
    });
    return out;
  });
}

template <Entry kEntry>
bool profile_cpp_call(const Op& handle, Stack& stack, const Step&, Word) {
  const OpImpl& op = detail::impl_of(handle);
  const Word keys = detail::check_arguments(op, stack);
  const auto run = [&](const Step& step, Word backend) {
    return detail::run_boxed_step(op, step, stack, backend) ? Outcome::Returned : Outcome::Declined;
  };
  walk_timed(op, keys, detail::thread_state(), kEntry, run,
             [&](Chain chain) { detail::throw_no_kernel(op, chain, stack); });
  return true;
}

template <Entry kEntry>
std::shared_ptr<detail::Kernel> make_fallback(Word layer) {
  static PyMethodDef method{"profile", function_cast<PyCFunction>(profile_python_call<kEntry>),
                            METH_FASTCALL, nullptr};
  auto kernel = std::make_shared<PythonKernel>(Ref::checked(PyCFunction_New(&method, nullptr)),
                                               detail::Kernel::Role::Fallback);
  kernel->entries.plain.boxed = profile_cpp_call<kEntry>;
  kernel->key = layer;
  kernel->origin = {"fastdispatch", "profile_layers.cpp", __LINE__};
  return kernel;
}

py::tuple add_profile_fallbacks(py::handle top, py::handle bottom) {
  top_layer = detail::word_of(key_from_python(top.ptr()));
  bottom_layer = detail::word_of(key_from_python(bottom.ptr()));
  const auto first = make_fallback<Entry::Top>(top_layer);
  const auto last = make_fallback<Entry::Bottom>(bottom_layer);
  detail::commit({.additions = {{first}, {last}}});
  return py::make_tuple(detail::Access::make<Registration>(first),
                        detail::Access::make<Registration>(last));
}

py::list list_rows(const Recording& recording) {
  py::list rows;
  for (const ProfileRow& row : recording.rows()) {
    rows.append(py::make_tuple(to_pybind(make_text(row.op)), to_pybind(make_text(row.kernel)),
                               to_pybind(make_text(row.place)), row.calls, row.declined, row.total,
                               row.own));
  }
  return rows;
}

py::list list_events(const Recording& recording, std::size_t first, std::uint32_t count) {
  py::list events;
  for (const ProfileEvent& event : recording.events(first, count)) {
    events.append(py::make_tuple(event.start, event.duration, event.thread, event.row,
                                 static_cast<int>(event.outcome)));
  }
  return events;
}

}  // namespace

void bind_profile(py::module_& module) {
  py::class_<Recording>(module, "Recording")
      .def(py::init<std::size_t>())
      .def("open", &Recording::open)
      .def("close", &Recording::close)
      .def("rows", list_rows)
      .def("events", list_events)
      .def("dropped_events", &Recording::dropped_events);
  module.def("add_profile_fallbacks", add_profile_fallbacks);
}

}  // namespace fastdispatch::python
