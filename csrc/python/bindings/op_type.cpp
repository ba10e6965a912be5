#include "python/arguments/op_object.h"

#include <structmember.h>

#include <bit>

#include "core/base/text.h"
#include "core/registry/registry.h"
#include "fastdispatch/errors.h"
#include "python/call/call.h"
#include "python/call/python_kernel.h"
#include "python/features/aliasing.h"
#include "python/features/call_key.h"
#include "python/features/map_arguments.h"
#include "python/runtime/deferred_count.h"

namespace fastdispatch::python {
namespace {

constinit PyTypeObject* below_type = nullptr;

bool is_sole_holder(PyObject* self) noexcept {
  const OpImpl* const impl = as_op(self).impl;
  return impl != nullptr && impl->use_count() == 1 && impl->python == self;
}

int traverse_op(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  if (!is_sole_holder(self)) return 0;
  Py_VISIT(self);
  return visit_own_kernels(*as_op(self).impl, visit, arg);
}

int clear_op(PyObject* self) noexcept {
  if (!is_sole_holder(self)) return 0;
  OpImpl& impl = *as_op(self).impl;
  const Ref held_by_op = Ref::steal(static_cast<PyObject*>(impl.python.exchange(nullptr)));
  detail::remove_op(impl);
  return 0;
}

void free_object(PyObject* self) noexcept {
  PyTypeObject* const type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

void deallocate_op(PyObject* self) noexcept {
  PyObject_GC_UnTrack(self);
  const OpObject& op = as_op(self);
  delete op.parameters;
  delete op.aliases;
  Py_XDECREF(op.name);
  Py_XDECREF(op.tags);
  if (op.impl != nullptr) op.impl->release();
  free_object(self);
}

PyObject* bind_as_method(PyObject* self, PyObject* instance, PyObject*) noexcept {
  return instance == nullptr ? Py_NewRef(self) : PyMethod_New(self, instance);
}

PyObject* below(PyObject* self, PyObject* layer) noexcept {
  return entry_point([&] {
    const Key key = key_from_python(layer);
    if (!key.is_layer()) detail::throw_not_a_layer(detail::word_of(key), "below");
    Ref object = Ref::checked(below_type->tp_alloc(below_type, 0));
    auto& made = *reinterpret_cast<BelowObject*>(object.get());
    made.vectorcall = call_below;
    made.op = &as_op(Py_NewRef(self));
    made.start = static_cast<unsigned>(std::countr_zero(detail::word_of(key)));
    return object;
  });
}

PyObject* op_of_below(PyObject* self) noexcept {
  return as_object(reinterpret_cast<BelowObject*>(self)->op);
}

int traverse_below(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(op_of_below(self));
  return 0;
}

void deallocate_below(PyObject* self) noexcept {
  PyObject_GC_UnTrack(self);
  const Ref op = Ref::steal(op_of_below(self));
  free_object(self);
}

PyObject* repr_below(PyObject* self) noexcept {
  const auto& object = *reinterpret_cast<BelowObject*>(self);
  const auto layer = detail::Access::make<Key>(Word{1} << object.start);
  return entry_point([&] {
    return make_text(detail::concat("<op ", object.op->impl->name, " below ", layer.name(), ">"));
  });
}

Ref make_object(OpImpl& impl) {
  PyTypeObject* const type = as_type(package.op_class);
  auto parameters = std::make_unique<Parameters>(impl.schema);
  auto aliases = std::make_unique<AliasMap>(impl.schema);
  Ref name = make_text(impl.name);
  Ref tags = make_word(package.tag_set_class, detail::Access::inside(impl.tags));
  Ref object = Ref::checked(type->tp_alloc(type, 0));
  OpObject& op = as_op(object.get());
  op.vectorcall = choose_vectorcall(*parameters);
  op.impl = detail::OpPtr::share(&impl).detach();
  op.parameters = parameters.release();
  op.name = name.release();
  op.tags = tags.release();
  op.aliases = aliases.release();
  call_method(object.get(), names.describe);
  return object;
}

}  // namespace

OpObject& op_from_python(PyObject* object) {
  if (!Py_IS_TYPE(object, as_type(package.op_class)))
    throw TypeError(detail::concat("expected an op, not ", type_name_of(object)));
  return as_op(object);
}

OpObject& object_of(OpImpl& op) {
  void* object = op.python.load();
  if (object == nullptr) [[unlikely]] {
    Ref made = make_object(op);
    if (op.python.compare_exchange_strong(object, made.get())) {
      defer_counting(made.get());  // its cycle already leaves it to the collector
      object = made.release();
    }
  }
  return *static_cast<OpObject*>(object);
}

void add_op_types(PyObject* module) {
  constexpr unsigned kFlags = kFinalType | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL;
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, vectorcall), READONLY, nullptr},
      {"name", T_OBJECT_EX, offsetof(OpObject, name), READONLY,
       "``ns::name`` or ``ns::name.overload``."},
      {"tags", T_OBJECT_EX, offsetof(OpObject, tags), READONLY, "The op's tags."},
      {}};
  static PyMethodDef methods[] = {
      {"below", function_cast<PyCFunction>(below), METH_O,
       "below($self, layer, /)\n--\n\n"
       "Return a callable that binds its arguments afresh and enters the chain after ``layer``."},
      {"call_key", function_cast<PyCFunction>(call_key), METH_FASTCALL | METH_KEYWORDS,
       "call_key($self, /, *args, **kwargs)\n--\n\n"
       "Return a hashable key of this call, for a cache of plans or autotuned choices.\n\n"
       "Arrays count by class, keys, dtype, shape, strides and device, and are not kept alive.\n"
       "The other arguments count by type and value."},
      {"map_arguments", function_cast<PyCFunction>(map_arguments), METH_FASTCALL,
       "map_arguments($self, fn, args, kwargs, /)\n--\n\n"
       "Return new ``(args, kwargs)``, with ``fn`` applied to each object that dispatch inspects."},
      {"map_results", function_cast<PyCFunction>(map_results), METH_FASTCALL,
       "map_results($self, fn, out, /)\n--\n\n"
       "Return new results, with ``fn`` applied to each ``Tensor`` among them."},
      {}};
  PyType_Slot op_slots[] = {{Py_tp_members, members},
                            {Py_tp_methods, methods},
                            slot(Py_tp_call, PyVectorcall_Call),
                            slot(Py_tp_descr_get, bind_as_method),
                            slot(Py_tp_traverse, traverse_op),
                            slot(Py_tp_clear, clear_op),
                            slot(Py_tp_dealloc, deallocate_op),
                            {}};
  add_type(module, {"fastdispatch._core.OpBase", sizeof(OpObject), 0, kFlags | Py_TPFLAGS_BASETYPE,
                    op_slots});

  static PyMemberDef below_members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(BelowObject, vectorcall), READONLY, nullptr},
      {}};
  PyType_Slot below_slots[] = {
      {Py_tp_members, below_members},        slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_repr, repr_below),          slot(Py_tp_traverse, traverse_below),
      slot(Py_tp_dealloc, deallocate_below), {}};
  below_type = as_type(
      add_type(module, {"fastdispatch._core.Below", sizeof(BelowObject), 0, kFlags, below_slots})
          .release());
}

}  // namespace fastdispatch::python
