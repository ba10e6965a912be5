#include "python/torch_tensor.h"

#include <cstdint>
#include <cstring>

namespace fastdispatch::python {
namespace {

/// What find_layout() returned.
struct Layout {
  enum class State : std::uint8_t { Unknown, Found, Missing };

  State state;
  Py_ssize_t impl;
  Py_ssize_t autograd;
  Py_ssize_t keys;
  unsigned long long plain_keys;
};

constinit FASTDISPATCH_GUARDED_BY_GIL Layout layout{};

template <class... Objects>
Ref call_rule(const char* name, Objects... arguments) {
  static constinit Kept module;
  return call_method(module.get([] { return import_module("fastdispatch._torch"); }),
                     intern(name).get(), arguments...);
}

FASTDISPATCH_COLD void find_layout() {
  const Ref offsets = call_rule("find_layout");
  Layout found{};
  found.state = offsets.get() == Py_None ? Layout::State::Missing : Layout::State::Found;
  if (found.state == Layout::State::Found &&
      PyArg_ParseTuple(offsets.get(), "nnnK", &found.impl, &found.autograd, &found.keys,
                       &found.plain_keys) == 0)
    throw_python_error();
  layout = found;
}

template <class T>
T field_at(const void* object, Py_ssize_t offset) noexcept {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof(T));
  return value;
}

}  // namespace

bool is_torch_class(PyTypeObject* type) noexcept {
  return has_base_named(type, "torch._C.TensorBase") ||
         has_base_named(type, "torch._C._TensorBase");
}

void find_torch_layout() {
  if (layout.state == Layout::State::Unknown) find_layout();
}

bool is_plain_torch_tensor(PyObject* tensor) noexcept {
  if (layout.state != Layout::State::Found) return false;
  const auto* const impl = field_at<const void*>(tensor, layout.impl);
  return impl != nullptr && field_at<const void*>(impl, layout.autograd) == nullptr &&
         (field_at<std::uint64_t>(impl, layout.keys) & ~layout.plain_keys) == 0;
}

std::string torch_refusal(PyObject* tensor) {
  const Ref reason = call_rule("refusal", tensor);
  return reason.get() == Py_None ? std::string() : printable(reason.get());
}

void bump_torch_version(PyObject* tensor) { call_rule("mark_written", tensor); }

}  // namespace fastdispatch::python
