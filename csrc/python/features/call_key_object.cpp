#include "python/features/call_key_object.h"

#include <algorithm>

#include "core/base/text.h"
#include "python/arguments/op_object.h"
#include "python/features/features.h"
#include "python/runtime/definitions.h"

namespace fastdispatch::python {
namespace {

struct CallKeyObject {
  PyVarObject ob_base;
  Py_hash_t hash;
  // The fields follow, and the first holds the op.
};

constinit PyTypeObject* call_key_type = nullptr;

CallKeyObject& as_key(PyObject* self) noexcept { return *reinterpret_cast<CallKeyObject*>(self); }

std::span<Field> fields_of(PyObject* self) noexcept {
  return {reinterpret_cast<Field*>(&as_key(self) + 1), static_cast<std::size_t>(Py_SIZE(self))};
}

/// 1, 0, or -1 if an object's own comparison raised. None runs until all the bits agree.
int are_equal(PyObject* first, PyObject* second) noexcept {
  const std::span<const Field> ours = fields_of(first);
  const std::span<const Field> theirs = fields_of(second);
  if (as_key(first).hash != as_key(second).hash || ours.size() != theirs.size()) return 0;
  bool has_other_objects = false;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (ours[i].bits != theirs[i].bits) return 0;
    has_other_objects |= ours[i].object != theirs[i].object;
  }
  for (std::size_t i = 0; has_other_objects && i < ours.size(); ++i) {
    if (ours[i].object == theirs[i].object) continue;
    if (ours[i].object == nullptr || theirs[i].object == nullptr) return 0;
    const int same = PyObject_RichCompareBool(ours[i].object, theirs[i].object, Py_EQ);
    if (same != 1) return same;
  }
  return 1;
}

PyObject* compare(PyObject* self, PyObject* other, int relation) noexcept {
  if (!Py_IS_TYPE(other, call_key_type) || (relation != Py_EQ && relation != Py_NE))
    Py_RETURN_NOTIMPLEMENTED;
  const int equal = are_equal(self, other);
  if (equal < 0) return nullptr;
  return Py_NewRef((equal == 1) == (relation == Py_EQ) ? Py_True : Py_False);
}

Py_hash_t hash(PyObject* self) noexcept { return as_key(self).hash; }

PyObject* repr(PyObject* self) noexcept {
  return PyUnicode_FromFormat("<call key %zu of %U>", static_cast<std::size_t>(hash(self)),
                              as_op(fields_of(self).front().object).name);
}

PyObject* itself(PyObject* self, PyObject*) noexcept { return Py_NewRef(self); }

// As with a tuple, a cycle through a key has a mutable object in it, which the collector clears.
int traverse(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  for (const Field& field : fields_of(self)) Py_VISIT(field.object);
  return 0;
}

void deallocate(PyObject* self) noexcept {
  PyObject_GC_UnTrack(self);
  // A key may hold a key, to any depth.
  Py_TRASHCAN_BEGIN(self, deallocate);
  for (const Field& field : fields_of(self)) Ref::steal(field.object);
  free_object(self);
  Py_TRASHCAN_END;
}

}  // namespace

Ref FieldList::into_key() {
  Ref key = Ref::checked(as_object(PyObject_GC_NewVar(CallKeyObject, call_key_type, size())));
  std::copy(first_, end_, fields_of(key.get()).begin());
  end_ = first_;
  const auto hash = static_cast<Py_hash_t>(hash_ ^ hash_ >> 32U);
  as_key(key.get()).hash = hash == -1 ? -2 : hash;
  PyObject_GC_Track(key.get());
  return key;
}

void FieldList::grow() {
  const Py_ssize_t used = size();
  if (used >= kMost) {
    throw_python_error(PyExc_ValueError,
                       detail::concat("a call key holds at most ", kMost,
                                      " fields, about two for each item of a list"));
  }
  auto larger = std::make_unique<Field[]>(static_cast<std::size_t>(2 * used));
  end_ = std::copy(first_, end_, larger.get());
  heap_ = std::move(larger);
  first_ = heap_.get();
  limit_ = end_ + used;
}

void add_call_keys(PyObject* module) {
  PyMethodDef* const methods =
      table_of({method("__copy__", itself, METH_NOARGS), method("__deepcopy__", itself, METH_O)});
  call_key_type =
      add_type<CallKeyObject>(module, "fastdispatch._core.CallKey", kFinalType | Py_TPFLAGS_HAVE_GC,
                              {{Py_tp_methods, methods},
                               slot(Py_tp_hash, hash),
                               slot(Py_tp_richcompare, compare),
                               slot(Py_tp_repr, repr),
                               slot(Py_tp_traverse, traverse),
                               slot(Py_tp_dealloc, deallocate)},
                              sizeof(Field));
}

}  // namespace fastdispatch::python
