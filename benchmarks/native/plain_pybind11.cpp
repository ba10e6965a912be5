// The plain ways of doing things: a pybind11 function, pybind11 enums, and three techniques written
// both with and without their trick. The loops return the sum of their results.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>
#include <unordered_map>

#include "loop.h"

namespace py = pybind11;

namespace {

std::int64_t choose(std::int64_t a, std::int64_t b, bool first) { return first ? a : b; }

py::array_t<double> doubled(const py::array_t<double>& x) {
  const auto in = x.unchecked<1>();
  py::array_t<double> out(in.shape(0));
  double* const to = out.mutable_data();
  for (py::ssize_t i = 0; i < in.shape(0); ++i) to[i] = 2 * in(i);
  return out;
}

enum class Tag : std::uint8_t { view_copy, nondeterministic, pointwise };

py::list three_tags() {
  py::list tags;
  for (const Tag tag : {Tag::view_copy, Tag::nondeterministic, Tag::pointwise}) tags.append(tag);
  return tags;
}

template <bool kSingletonsFirst>
std::int64_t to_bool(py::handle value, py::handle symbolic, py::handle numpy_bool, std::int64_t n) {
  return bench::sum_of(n, [&] {
    bench::escape(value);
    if constexpr (kSingletonsFirst) {
      if (value.ptr() == Py_True) return true;
      if (value.ptr() == Py_False) return false;
    }
    if (py::isinstance(value, symbolic)) return value.attr("guard")().cast<bool>();
    if (py::isinstance(value, numpy_bool)) return value.cast<bool>();
    if (!PyBool_Check(value.ptr())) throw py::type_error("expected a bool");
    return value.ptr() == Py_True;
  });
}

constexpr const char* kAttribute = "__fastdispatch_keys__";

std::int64_t interned_name(py::handle object, std::int64_t n) {
  const auto name = py::reinterpret_steal<py::object>(PyUnicode_InternFromString(kAttribute));
  if (!name) throw py::error_already_set();
  return bench::sum_of(n, [&] { return py::getattr(object, name).ptr() == Py_True; });
}

std::int64_t fresh_name(py::handle object, std::int64_t n) {
  return bench::sum_of(n, [&] { return py::getattr(object, kAttribute).ptr() == Py_True; });
}

using Table = std::unordered_map<std::string, std::int64_t>;

const Table& thousand_ops() {
  static const Table table = [] {
    Table ops;
    for (int i = 0; i < 1000; ++i) ops["library::operator_" + std::to_string(i) + ".overload"] = 1;
    return ops;
  }();
  return table;
}

std::int64_t one_probe(const std::string& name, std::int64_t n) {
  const Table& ops = thousand_ops();
  return bench::sum_of(n, [&] {
    const auto found = ops.find(name);
    return found == ops.end() ? 0 : found->second;
  });
}

std::int64_t two_probes(const std::string& name, std::int64_t n) {
  const Table& ops = thousand_ops();
  return bench::sum_of(n, [&] { return ops.contains(name) ? ops.at(name) : 0; });
}

}  // namespace

PYBIND11_MODULE(plain_pybind11, module) {
  module.def("choose", &choose);  // With no named arguments, which is pybind11's fastest form.
  module.def("doubled", &doubled);

  py::enum_<Tag>(module, "Tag")
      .value("view_copy", Tag::view_copy)
      .value("nondeterministic", Tag::nondeterministic)
      .value("pointwise", Tag::pointwise);
  module.def("three_tags", &three_tags);

  module.def("singletons_first", &to_bool<true>);
  module.def("singletons_last", &to_bool<false>);
  module.def("interned_name", &interned_name);
  module.def("fresh_name", &fresh_name);
  module.def("one_probe", &one_probe);
  module.def("two_probes", &two_probes);
}
