#include "python/call/modes_and_wrappers.h"

#include <algorithm>

#include "python/arguments/inspected.h"
#include "python/guards/guard_list.h"

namespace fastdispatch::python {
namespace {

/// The serials of the modes that are off. It belongs to the thread, so no task inherits it.
std::vector<std::uint64_t>& modes_off() {
  thread_local std::vector<std::uint64_t> serials;
  return serials;
}

/// Turns modes off, one after another, until the end of a scope.
class ModesOff {
 public:
  ModesOff() = default;
  ModesOff(const ModesOff&) = delete;
  ModesOff& operator=(const ModesOff&) = delete;
  ~ModesOff() { off_.resize(std::min(off_.size(), before_)); }

  /// False if it is off already.
  bool add(const ModeEntry& mode) {
    if (std::find(off_.begin(), off_.end(), mode.serial) != off_.end()) return false;
    off_.push_back(mode.serial);
    return true;
  }

 private:
  std::vector<std::uint64_t>& off_ = modes_off();
  std::size_t before_ = off_.size();
};

PyObject* call_handler(PyObject* handler, PyObject* method, const BoundCall& call) {
  const Ref args = canonical_args(call);
  const Ref kwargs = canonical_kwargs(call);
  PyObject* vector[] = {handler, as_object(&call.op), args.get(), kwargs.get()};
  return PyObject_VectorcallMethod(method, vector, std::size(vector), nullptr);
}

}  // namespace

PyObject* run_modes(const BoundCall& call) {
  const Ref entries = current_entries();
  ModesOff off;
  for (const ModeEntry* mode = innermost_mode(entries.get()); mode != nullptr; mode = mode->outer) {
    if (!off.add(*mode)) continue;
    PyObject* const out = call_handler(mode->mode, names.dispatch, call);
    if (out != Py_NotImplemented) return out;
    Py_DECREF(out);
  }
  return Py_NewRef(Py_NotImplemented);
}

std::vector<Ref> active_modes() {
  const Ref entries = current_entries();
  ModesOff seen;
  std::vector<Ref> modes;
  for (const ModeEntry* mode = innermost_mode(entries.get()); mode != nullptr; mode = mode->outer) {
    if (seen.add(*mode)) modes.push_back(Ref::share(mode->mode));
  }
  return modes;
}

std::vector<Ref> wrapper_classes(const BoundCall& call) {
  std::vector<Ref> classes;
  const auto add = [&](PyObject* object, Py_ssize_t) {
    if ((traits_of(object) & detail::kWrapper) == 0) return;
    PyTypeObject* const cls = Py_TYPE(object);
    // Any subclass of it that is here already lies before its first base.
    const auto base = std::find_if(classes.begin(), classes.end(), [&](const Ref& other) {
      return PyType_IsSubtype(cls, as_type(other.get())) != 0;
    });
    if (base == classes.end() || base->get() != as_object(cls))
      classes.insert(base, Ref::share(as_object(cls)));
  };
  PyObject* const* argument = call.arguments;
  for (const Parameter& parameter : call.op.parameters->list)
    for_each_inspected(*argument++, *parameter.type, add);
  return classes;
}

PyObject* run_wrappers(const BoundCall& call) {
  for (const Ref& cls : wrapper_classes(call)) {
    PyObject* const out = call_handler(cls.get(), names.wrapper, call);
    if (out != Py_NotImplemented) return out;
    Py_DECREF(out);
  }
  return Py_NewRef(Py_NotImplemented);
}

}  // namespace fastdispatch::python
