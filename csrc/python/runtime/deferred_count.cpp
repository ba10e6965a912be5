#include "python/runtime/deferred_count.h"

#include <cstdint>

#include "python/runtime/ref.h"

namespace fastdispatch::python {

#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
namespace {

// gc.get_freeze_count() walks the heap, which is too slow for each op. A freeze also changes the
// collector's bits in this object, which nothing else uses. Null if one came before the import.
constinit PyObject* witness = nullptr;
constinit std::uint8_t unfrozen_bits = 0;

}  // namespace

void watch_for_freezing() {
  Ref list = Ref::checked(PyList_New(0));
  unfrozen_bits = collector_bits(list.get());
  const Ref frozen = call(get_attribute(import_module("gc"), "get_freeze_count").get());
  if (PyObject_Not(frozen.get()) == 1) witness = list.release();
}

void defer_counting(PyObject* object) noexcept {
  if (witness != nullptr && collector_bits(witness) == unfrozen_bits)
    PyUnstable_Object_EnableDeferredRefcount(object);
}
#else
void watch_for_freezing() {}
void defer_counting(PyObject*) noexcept {}
#endif

}  // namespace fastdispatch::python
