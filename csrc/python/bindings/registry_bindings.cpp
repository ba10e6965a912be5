// Defining ops and registering kernels, for the package to wrap.
#include <pybind11/stl.h>

#include <optional>
#include <tuple>

#include "core/api/library.h"
#include "core/base/text.h"
#include "core/dispatch/dispatch_table.h"
#include "core/registry/registry.h"
#include "fastdispatch/errors.h"
#include "python/arguments/boxing.h"
#include "python/arguments/convert.h"
#include "python/bindings/bindings.h"
#include "python/call/call.h"
#include "python/call/python_kernel.h"

namespace fastdispatch::python {
namespace {

using detail::Kernel;
using detail::OpPtr;
using Origin = std::tuple<py::str, py::str, int>;

detail::Origin to_core(const Origin& origin) {
  return {printable(std::get<0>(origin).ptr()), printable(std::get<1>(origin).ptr()),
          std::get<2>(origin)};
}

OpImpl& impl_of(py::handle op) { return *op_from_python(op.ptr()).impl; }

/// None stands for the default kernel, or for no backend.
Word word_or_zero(py::handle key) { return key.is_none() ? 0 : detail::word_of(key_of(key)); }

std::shared_ptr<Kernel> make_python_kernel(py::handle function, Kernel::Role role, py::handle key,
                                           bool may_override, const Origin& origin,
                                           PyObject* takes = Py_None, PyObject* code = nullptr) {
  auto kernel = std::make_shared<PythonKernel>(Ref::share(function.ptr()), role, takes);
  kernel->key = word_or_zero(key);
  kernel->may_override = may_override;
  kernel->origin = to_core(origin);
  if (code != nullptr) kernel->code = kernel->kept_code.emplace(Ref::share(code)).get();
  return kernel;
}

void warn_of_kernels_left_behind(const detail::Definition& definition) {
  std::vector<std::string> left;
  for (const auto& kernel : detail::kernels_left_behind(definition))
    left.push_back(detail::concat(describe_slot(*kernel), " from ", to_string(kernel->origin)));
  if (left.empty()) return;
  const Ref message = make_text(detail::concat(
      definition.op->name, " is defined again with other parameters, and does not take over ",
      detail::join(left)));
  constexpr int kToTheCaller = 2;
  check_status(PyErr_WarnFormat(PyExc_RuntimeWarning, kToTheCaller, "%U", message.get()));
}

detail::Definition make_definition(Schema schema, Word tag_bits, const Origin& origin,
                                   std::optional<bool> takes_over) {
  TagSet tags;
  detail::Access::inside(tags) = tag_bits;
  return {.op = OpPtr::adopt(new OpImpl(std::move(schema), tags, to_core(origin))),
          .redefinition = !takes_over   ? detail::Redefinition::LeaveName
                          : *takes_over ? detail::Redefinition::TakeOverKernels
                                        : detail::Redefinition::StartAfresh};
}

py::object commit(const detail::Definition& definition) {
  Ref op = Ref::share(as_object(&object_of(*definition.op)));
  if (definition.redefinition == detail::Redefinition::TakeOverKernels)
    warn_of_kernels_left_behind(definition);
  detail::commit({.definitions = {definition}});
  return to_pybind(std::move(op));
}

py::object define(const Schema& schema, Word tag_bits, const Origin& origin,
                  std::optional<bool> takes_over) {
  return commit(make_definition(schema, tag_bits, origin, takes_over));
}

py::object define_function(Schema schema, Word tag_bits, const Origin& origin,
                           std::optional<bool> takes_over, py::handle body,
                           const py::dict& defaults, std::size_t positional_only, bool var_args,
                           bool var_kwargs, bool is_unchecked) {
  FunctionShape shape{std::vector<Ref>(schema.arguments.size()), positional_only, var_args,
                      var_kwargs, is_unchecked};
  for (const auto& [index, value] : defaults) {
    Argument& argument = schema.arguments.at(index.cast<std::size_t>());
    argument.default_value = box_default(value.ptr(), argument.type);
    // Converted, so that `float x = 1` is still at its default once a layer has passed it on.
    Word keys = 0;
    shape.defaults[index.cast<std::size_t>()] = convert(value.ptr(), argument.type, keys);
  }
  detail::Definition definition = make_definition(std::move(schema), tag_bits, origin, takes_over);
  definition.body = make_python_kernel(body, Kernel::Role::Body, py::none(), false, origin);
  definition.body->target = definition.op->name;
  // Nobody else can see the op yet.
  OpObject& op = object_of(*definition.op);
  delete std::exchange(op.parameters, new Parameters(definition.op->schema, &shape));
  op.vectorcall = choose_vectorcall(*op.parameters);
  return commit(definition);
}

Registration register_kernel(py::handle op, py::handle key, py::handle backend, bool may_override,
                             const Origin& origin, py::handle code, py::handle function,
                             py::handle takes) {
  OpImpl& impl = impl_of(op);
  const auto kernel = make_python_kernel(function, Kernel::Role::Kernel, key, may_override, origin,
                                         takes.ptr(), code.ptr());
  kernel->backend = word_or_zero(backend);
  kernel->target = impl.name;
  return detail::add({kernel, OpPtr::share(&impl)});
}

Registration register_fallback(const py::str& name_space, py::handle key, bool may_override,
                               const Origin& origin, py::handle code, py::handle function,
                               py::handle takes) {
  const auto kernel = make_python_kernel(function, Kernel::Role::Fallback, key, may_override,
                                         origin, takes.ptr(), code.ptr());
  kernel->target = utf8_of(name_space.ptr());
  return detail::add({kernel});
}

/// Binds a call, and runs one kernel on it and nothing else.
py::object run_alone(py::handle op, const Kernel& kernel, py::handle form, const py::args& args,
                     const py::kwargs& kwargs) {
  OpObject& target = op_from_python(op.ptr());
  const py::tuple values = args + py::tuple(kwargs.attr("values")());
  const py::tuple keywords(kwargs);
  BoundArguments bound(target);
  bound.bind({items_of(values.ptr()).data(), args.size(), keywords.ptr()});
  ThreadState& state = state_for_call();
  const detail::Step step = kernel.is_python ? detail::Step{.kernel = &kernel}
                                             : detail::make_step(kernel, target.impl->signature);
  return to_pybind(
      Ref::checked(run_step(step, {target, bound.data(), 0, form_from_python(target, form.ptr())},
                            detail::call_backend(bound.keys(), state), state)));
}

std::shared_ptr<Kernel> newest_kernel(py::handle op, Word key) {
  return detail::kernel_in_force(impl_of(op), key);
}

py::object kernel_at(py::handle op, py::handle key) {
  const std::shared_ptr<Kernel> kernel = newest_kernel(op, word_or_zero(key));
  if (!kernel) return py::none();
  if (kernel->is_python) return to_pybind(Ref::share(as_python(*kernel)->registered.get()));
  const auto run = [kernel](py::handle self, const py::args& args, const py::kwargs& kwargs) {
    return run_alone(self, *kernel, py::none(), args, kwargs);
  };
  return to_pybind(
      Ref::checked(PyMethod_New(py::cpp_function(run, py::name("cpp_kernel")).ptr(), op.ptr())));
}

py::object call_default_kernel(py::handle op, py::handle form, const py::args& args,
                               const py::kwargs& kwargs) {
  const std::shared_ptr<Kernel> kernel = newest_kernel(op, 0);
  return kernel ? run_alone(op, *kernel, form, args, kwargs)
                : to_pybind(Ref::share(Py_NotImplemented));
}

/// For each argument of such a call, the index of its parameter.
py::tuple parameters_of(py::handle op, std::size_t positional, const py::tuple& keywords) {
  const OpObject& target = op_from_python(op.ptr());
  const std::vector<PyObject*> values(positional + keywords.size(), Py_None);
  BoundArguments(target).bind_unconverted({values.data(), positional, keywords.ptr()});
  py::list indices;
  for (std::size_t i = 0; i < positional; ++i) indices.append(target.parameters->at_position(i));
  for (const py::handle name : keywords) indices.append(target.parameters->at_keyword(name.ptr()));
  return indices;
}

py::object convert_argument(py::handle op, std::size_t index, py::handle value) {
  const OpObject& target = op_from_python(op.ptr());
  if (index >= target.parameters->count) throw py::index_error();
  return to_pybind(BoundArguments(target).convert_one(index, value.ptr()));
}

py::tuple describe_kernel(const Kernel& kernel, bool in_force) {
  const auto key_or_none = [](Word word) {
    return to_pybind(word != 0 ? key_to_python(detail::Access::make<Key>(word)) : none());
  };
  const PythonKernel* const python = as_python(kernel);
  return py::make_tuple(to_pybind(make_text(describe_slot(kernel))), key_or_none(kernel.key),
                        key_or_none(kernel.backend), kernel.role == Kernel::Role::Fallback,
                        in_force, to_pybind(make_text(kernel.origin.module)),
                        to_pybind(make_text(kernel.origin.file)), kernel.origin.line,
                        py::handle(python != nullptr ? python->registered.get() : Py_None));
}

/// In the order of the chain, each followed by those that it overrides.
py::list list_kernels(py::handle op) {
  const detail::Pin pin(impl_of(op), state_for_call());
  const detail::Kernels history = detail::kernels_of(impl_of(op));
  py::list list;
  for (const auto& kernel : detail::owned(pin.table()).kernels) {
    if (kernel->is_hook()) continue;
    list.append(describe_kernel(*kernel, true));
    if (kernel->role == Kernel::Role::Fallback) continue;
    for (auto older = history.rbegin(); older != history.rend(); ++older) {
      if (*older != kernel && same_slot(**older, *kernel))
        list.append(describe_kernel(**older, false));
    }
  }
  return list;
}

}  // namespace

void bind_registry(py::module_& module) {
  local_class<Registration>(module, "KernelHandle").def("remove", &Registration::remove);
  module.def("define", define);
  module.def("define_function", define_function);
  module.def("kernels_of", list_kernels);
  module.def("register_kernel", register_kernel);
  module.def("register_fallback", register_fallback);
  module.def("kernel_at", kernel_at);
  module.def("call_default_kernel", call_default_kernel);
  module.def("parameters_of", parameters_of);
  module.def("convert_argument", convert_argument);
  module.def("remove_op", [](py::handle op) { detail::remove_op(impl_of(op)); });
  module.def("schema_of",
             [](py::handle op) { return std::make_shared<Schema>(impl_of(op).schema); });
  module.def("owner_of",
             [](py::handle op) { return to_pybind(make_text(impl_of(op).origin.module)); });
  module.def("is_from_function",
             [](py::handle op) { return op_from_python(op.ptr()).parameters->from_function; });
  module.def("op_names", detail::op_names);
  module.def("is_removed", [](py::handle op) { return detail::is_removed(impl_of(op)); });
  module.def("registry_revision", detail::registry_revision);
  module.def("op_count", detail::op_count);
  module.def("no_such_op", [](const py::str& name) {
    return to_pybind(make_text(detail::no_such_op(printable(name.ptr()))));
  });
  module.def("load_library", [](const std::string& path) {
    std::function<void()> revoke;
    {
      // Another thread's load may be waiting for the GIL while it holds the loader's lock.
      const WithoutGil released;
      revoke = detail::load_revocably(path);
    }
    return py::cpp_function(std::move(revoke));
  });
}

}  // namespace fastdispatch::python
