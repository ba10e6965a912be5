#include "python/guards/context_cell.h"

#include <string_view>

namespace fastdispatch::python {
namespace {

#if defined(Py_GIL_DISABLED)
constexpr bool kCountsAreExact = false;
#else
constexpr bool kCountsAreExact = true;
#endif

constexpr int kFound = 1;
constexpr int kGivenUp = 2;

struct Search {
  PyObject* cell;
  int visits_left = 64;  // in a larger map, setting the variable is quicker
};

/// Follows the parts of the context's map that have one owner. Their type's name only spares the
/// search other variables' values: any such path proves as much.
int visit_unshared(PyObject* object, void* argument) noexcept {
  Search& search = *static_cast<Search*>(argument);
  if (object == search.cell) return kFound;
  if (--search.visits_left == 0) return kGivenUp;
  if (Py_REFCNT(object) != 1) return 0;
  const PyTypeObject* const type = Py_TYPE(object);
  const char* name = type->tp_name;
  for (const char letter : std::string_view("hamt")) {
    if (*name++ != letter) return 0;
  }
  return PyType_IS_GC(Py_TYPE(object)) ? type->tp_traverse(object, visit_unshared, argument) : 0;
}

/// A copy of a context shares its map, or some nodes of it. So the cell belongs to this context
/// alone if it, and each object on the way to it, has one owner. The caller counts as a second.
bool is_unshared(PyObject* cell) noexcept {
  PyObject* const context = PyThreadState_Get()->context;
  if (Py_REFCNT(cell) != 2 || context == nullptr) return false;
  Search search{cell};
  return Py_TYPE(context)->tp_traverse(context, visit_unshared, &search) == kFound;
}

}  // namespace

void ContextCell::create(const char* name) {
  variable_ = Ref::checked(PyContextVar_New(name, nullptr)).release();
}

/// Null if there is none. Anyone who lists a context's variables can set this one to anything.
FASTDISPATCH_INLINE Ref ContextCell::cell() const {
  PyObject* value = nullptr;
  check_status(PyContextVar_Get(variable_, nullptr, &value));
  Ref found = Ref::steal(value);
  return found && PyCell_Check(value) && PyCell_GET(value) != nullptr ? std::move(found) : Ref();
}

Ref ContextCell::get() const {
  const Ref found = cell();
  return Ref::share(found ? PyCell_GET(found.get()) : Py_None);
}

Ref ContextCell::set(PyObject* value) {
  if (const Ref found = kCountsAreExact ? cell() : Ref(); found && is_unshared(found.get())) {
    Ref old = Ref::steal(PyCell_GET(found.get()));
    PyCell_SET(found.get(), Py_NewRef(value));
    return old;
  }
  return Ref::checked(PyContextVar_Set(variable_, Ref::checked(PyCell_New(value)).get()));
}

}  // namespace fastdispatch::python
