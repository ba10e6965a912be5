// Defining ops and registering kernels, for the package to wrap.
#include <pybind11/stl.h>

#include <tuple>

#include "core/base/text.h"
#include "core/dispatch/dispatch_table.h"
#include "core/registry/registry.h"
#include "fastdispatch/errors.h"
#include "fastdispatch/library.h"
#include "python/arguments/boxing.h"
#include "python/arguments/convert.h"
#include "python/bindings/bindings.h"
#include "python/call/call.h"
#include "python/call/cpp_step.h"
#include "python/call/python_kernel.h"
#include "python/guards/guard_list.h"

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
Word word_or_zero(py::handle key) {
  return key.is_none() ? 0 : detail::word_of(key_from_python(key.ptr()));
}

std::shared_ptr<Kernel> make_python_kernel(py::handle function, Kernel::Role role, py::handle key,
                                           bool may_override, const Origin& origin,
                                           std::vector<bool> takes = {}) {
  auto kernel = std::make_shared<PythonKernel>(Ref::share(function.ptr()), role, std::move(takes));
  kernel->key = word_or_zero(key);
  kernel->may_override = may_override;
  kernel->origin = to_core(origin);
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
                                   bool takes_over) {
  TagSet tags;
  detail::Access::inside(tags) = tag_bits;
  return {.op = OpPtr::adopt(new OpImpl(std::move(schema), tags, to_core(origin))),
          .redefinition = takes_over ? detail::Redefinition::TakeOverKernels
                                     : detail::Redefinition::StartAfresh};
}

py::object commit(const detail::Definition& definition) {
  Ref op = Ref::share(as_object(&object_of(*definition.op)));
  if (definition.redefinition == detail::Redefinition::TakeOverKernels)
    warn_of_kernels_left_behind(definition);
  detail::commit({.definitions = {definition}});
  return to_pybind(std::move(op));
}

py::object define(const Schema& schema, Word tag_bits, const Origin& origin, bool takes_over) {
  return commit(make_definition(schema, tag_bits, origin, takes_over));
}

py::object define_function(Schema schema, Word tag_bits, const Origin& origin, bool takes_over,
                           py::handle body, const py::dict& defaults, std::size_t positional_only,
                           bool var_args, bool var_kwargs) {
  FunctionShape shape{std::vector<Ref>(schema.arguments.size()), positional_only, var_args,
                      var_kwargs};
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

Registration register_kernel(py::handle op, py::handle key, py::handle backend, py::handle function,
                             bool may_override, const Origin& origin,
                             std::optional<std::vector<bool>> takes) {
  OpImpl& impl = impl_of(op);
  if (takes && takes->size() != impl.schema.arguments.size())
    throw ValueError("takes needs one flag for each parameter");
  const auto kernel = make_python_kernel(function, Kernel::Role::Kernel, key, may_override, origin,
                                         takes.value_or(std::vector<bool>()));
  kernel->backend = word_or_zero(backend);
  kernel->target = impl.name;
  return detail::add({kernel, OpPtr::share(&impl)});
}

Registration register_fallback(const py::str& name_space, py::handle key, py::handle function,
                               bool may_override, const Origin& origin) {
  const auto kernel =
      make_python_kernel(function, Kernel::Role::Fallback, key, may_override, origin);
  kernel->target = utf8_of(name_space.ptr());
  return detail::add({kernel});
}

/// A callable that runs one C++ kernel and nothing else.
py::object wrap_cpp_kernel(py::handle op, const std::shared_ptr<Kernel>& kernel) {
  const detail::Step step = detail::make_step(*kernel, impl_of(op).signature);
  const auto run = [kernel, step](py::handle self, const py::args& args, const py::kwargs& kwargs) {
    const OpObject& target = as_op(self.ptr());
    const py::tuple values = args + py::tuple(kwargs.attr("values")());
    const py::tuple keywords(kwargs);
    BoundArguments bound(target);
    bound.bind({items_of(values.ptr()).data(), args.size(), keywords.ptr()});
    const Word backend = detail::call_backend(bound.keys(), state_for_call());
    return to_pybind(run_cpp_step(target, step, bound.data(), backend));
  };
  return to_pybind(
      Ref::checked(PyMethod_New(py::cpp_function(run, py::name("cpp_kernel")).ptr(), op.ptr())));
}

/// call_taking(op, function, takes, *args, **kwargs) runs a kernel that was found to lack some
/// parameters only after it was registered. `takes` has a byte for each parameter.
PyObject* call_taking(PyObject*, PyObject* const* values, Py_ssize_t count,
                      PyObject* keywords) noexcept {
  return entry_point([&] {
    constexpr Py_ssize_t kLeading = 3;
    OpObject& op = op_from_python(count >= kLeading ? values[0] : Py_None);
    const auto flags = py::handle(values[2]).cast<std::string_view>();
    if (flags.size() != op.parameters->count)
      throw ValueError("takes needs one flag for each parameter");
    BoundArguments bound(op);
    bound.bind({values + kLeading, static_cast<std::size_t>(count - kLeading), keywords});
    const BoundCall call{op, bound.data()};
    const std::vector<bool> takes(flags.begin(), flags.end());
    for (std::size_t i = 0; i < takes.size(); ++i) {
      if (!takes[i] && !is_at_default(call, i)) return Ref::share(Py_NotImplemented);
    }
    return Ref::steal(call_canonical(values[1], call, takes));
  });
}

py::object kernel_at(py::handle op, py::handle key) {
  const Word word = word_or_zero(key);
  const detail::Kernels kernels = detail::kernels_of(impl_of(op));
  const auto newest = std::find_if(kernels.rbegin(), kernels.rend(), [&](const auto& kernel) {
    return kernel->key == word && kernel->backend == 0;
  });
  if (newest == kernels.rend()) return py::none();
  if (!(*newest)->is_python) return wrap_cpp_kernel(op, *newest);
  return to_pybind(Ref::share(static_cast<const PythonKernel&>(**newest).function.get()));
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
                        py::handle(python != nullptr ? python->function.get() : Py_None));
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
  static PyMethodDef functions[] = {{"call_taking", function_cast<PyCFunction>(call_taking),
                                     METH_FASTCALL | METH_KEYWORDS, nullptr},
                                    {}};
  check_status(PyModule_AddFunctions(module.ptr(), functions));
  py::class_<Registration>(module, "KernelHandle").def("remove", &Registration::remove);
  module.def("define", define);
  module.def("define_function", define_function);
  module.def("kernels_of", list_kernels);
  module.def("register_kernel", register_kernel);
  module.def("register_fallback", register_fallback);
  module.def("kernel_at", kernel_at);
  module.def("remove_op", [](py::handle op) { detail::remove_op(impl_of(op)); });
  module.def("schema_of",
             [](py::handle op) { return std::make_shared<Schema>(impl_of(op).schema); });
  module.def("owner_of",
             [](py::handle op) { return to_pybind(make_text(impl_of(op).origin.module)); });
  module.def("is_from_function",
             [](py::handle op) { return op_from_python(op.ptr()).parameters->from_function; });
  module.def("op_names", detail::op_names);
  module.def("op_count", detail::op_count);
  module.def("no_such_op", [](const py::str& name) {
    return to_pybind(make_text(detail::no_such_op(printable(name.ptr()))));
  });
  module.def("load_library", [](const std::string& path) {
    // Another thread's load may be waiting for the GIL while it holds the loader's lock.
    const WithoutGil released;
    load_library(path);
  });
}

}  // namespace fastdispatch::python
