// Runs the straight-line programs that _trace/replay.py lowers graphs to.
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "core/base/text.h"
#include "fastdispatch/errors.h"
#include "python/arguments/bind_arguments.h"
#include "python/bindings/bindings.h"
#include "python/guards/guard_list.h"

namespace fastdispatch::python {
namespace {

/// A register's index, or the complement of an object's.
using Operand = std::int32_t;

/// Holds a guard for as long as consecutive calls want the same one.
class HeldGuard {
 public:
  explicit HeldGuard(PyObject* owner) noexcept : owner_(owner) {}

  void become(const Effect& wanted) {
    if (wanted == held_) [[likely]]
      return;
    if (std::exchange(held_, {}) != Effect{}) leave(owner_);
    if (wanted != Effect{}) enter(owner_, wanted);
    held_ = wanted;
  }

 private:
  PyObject* owner_;
  Effect held_;
};

Ref object_of(const PythonError& error) {
  error.restore();
  const py::error_already_set taken;
  return Ref::share(taken.value().ptr());
}

/// It holds no Python object, and so takes no part in any cycle.
class Replay {
 public:
  /// The function, its operands, their keywords or 0, and the guard.
  using Described = std::tuple<Operand, std::vector<Operand>, Operand, Word, Word, bool>;

  /// The inputs fill the first registers, and each call's result the next.
  Replay(const std::vector<Described>& calls, std::size_t inputs, Operand result)
      : inputs_(inputs), result_(result) {
    calls_.reserve(calls.size());
    for (const auto& [function, operands, keywords, included, excluded, replaces] : calls)
      calls_.push_back({function, keywords, operands, {}, {included, excluded, replaces}});
    plan_releases();
  }

  py::object run(const py::tuple& objects, py::handle annotate, const py::tuple& inputs) const {
    if (inputs.size() != inputs_) {
      throw TypeError(detail::concat("this graph takes ", detail::count_of(inputs_, "argument"),
                                     ", but got ", inputs.size()));
    }
    Frame frame{items_of(objects.ptr()), {}};
    frame.registers.reserve(inputs_ + calls_.size());
    for (PyObject* input : items_of(inputs.ptr())) frame.registers.push_back(Ref::share(input));
    HeldGuard guard(objects.ptr());
    try {
      for (const Call& call : calls_) {
        guard.become(call.guard);
        frame.registers.push_back(make(call, frame));
        for (const Operand dead : call.releases)
          frame.registers[static_cast<std::size_t>(dead)] = {};
      }
    } catch (const PythonError& error) {
      guard.become({});
      const py::int_ index(frame.registers.size() - inputs_);
      python::call(annotate.ptr(), index.ptr(), object_of(error).get());
      throw;
    } catch (const std::exception&) {
      guard.become({});
      throw;
    }
    guard.become({});
    return to_pybind(Ref::share(frame[result_]));
  }

 private:
  struct Call {
    Operand function;
    Operand keywords;
    std::vector<Operand> operands;
    std::vector<Operand> releases;  // the registers that no later call reads
    Effect guard;
  };

  struct Frame {
    PyObject* operator[](Operand operand) const noexcept {
      return operand >= 0 ? registers[static_cast<std::size_t>(operand)].get()
                          : objects[~static_cast<std::size_t>(operand)];
    }

    std::span<PyObject* const> objects;
    std::vector<Ref> registers;
  };

  void plan_releases() {
    std::vector<bool> is_read_later(inputs_ + calls_.size());
    if (result_ >= 0) is_read_later.at(static_cast<std::size_t>(result_)) = true;
    for (std::size_t i = calls_.size(); i-- > 0;) {
      const auto release_if_last = [&](Operand operand) {
        if (operand < 0 || is_read_later.at(static_cast<std::size_t>(operand))) return;
        is_read_later[static_cast<std::size_t>(operand)] = true;
        calls_[i].releases.push_back(operand);
      };
      release_if_last(static_cast<Operand>(inputs_ + i));
      for (const Operand operand : calls_[i].operands) release_if_last(operand);
    }
  }

  static Ref make(const Call& call, const Frame& frame) {
    ArgumentVector arguments(call.operands.size());
    for (std::size_t i = 0; i < call.operands.size(); ++i) arguments[i] = frame[call.operands[i]];
    PyObject* const function = frame[call.function];
    PyObject* const keywords = call.keywords != 0 ? frame[call.keywords] : nullptr;
    const std::size_t named = keywords != nullptr ? items_of(keywords).size() : 0;
    // The trace saw the call with its defaults filled in, so a body is told to leave them out.
    std::optional<detail::HandlerScope> passing_on;
    if (Py_IS_TYPE(function, as_type(package.op_class)) && has_body_with_defaults(as_op(function)))
      passing_on.emplace(synced_state(), *as_op(function).impl,
                         detail::Step{.gate = detail::kModes});
    const std::size_t count = (call.operands.size() - named) | PY_VECTORCALL_ARGUMENTS_OFFSET;
    return Ref::checked(PyObject_Vectorcall(function, arguments.data(), count, keywords));
  }

  static bool has_body_with_defaults(const OpObject& op) noexcept {
    const Parameters& parameters = *op.parameters;
    return parameters.from_function &&
           std::ranges::any_of(parameters.list,
                               [](const Parameter& each) { return bool(each.default_value); });
  }

  std::vector<Call> calls_;
  std::size_t inputs_;
  Operand result_;
};

PyObject* require_array(PyObject*, PyObject* const* given, Py_ssize_t count) noexcept {
  return entry_point([&] {
    if (count != 3) throw TypeError("require_array takes a name, an object and what refuses it");
    return is_array(given[1]) ? none() : call(given[2], given[0], given[1]);
  });
}

}  // namespace

void bind_replay(py::module_& module) {
  py::class_<Replay>(module, "Replay")
      .def(py::init<const std::vector<Replay::Described>&, std::size_t, Operand>())
      .def("run", &Replay::run);
  static PyMethodDef functions[] = {
      {"require_array", function_cast<PyCFunction>(require_array), METH_FASTCALL, nullptr}, {}};
  check_status(PyModule_AddFunctions(module.ptr(), functions));
  module.def("guards_since", [](py::handle owner) -> py::object {
    const Effect sum = guards_since(owner.ptr());
    if (sum == Effect{}) return py::none();
    const auto wrap = [](Word word) {
      return to_pybind(key_set_to_python(detail::key_set_of(word)));
    };
    return py::make_tuple(wrap(sum.included), wrap(sum.excluded), sum.replaces);
  });
}

}  // namespace fastdispatch::python
