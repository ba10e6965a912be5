#include "python/arrays/array_export.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <type_traits>

#include "core/base/array_error.h"
#include "python/arrays/foreign_view.h"
#include "python/arrays/numpy_view.h"
#include "python/runtime/definitions.h"

namespace fastdispatch::python {
namespace {

/// What a backend's from_dlpack is given.
struct ExportObject {
  PyObject ob_base;
  Tensor tensor;
};

constinit PyTypeObject* export_type = nullptr;

const Tensor& tensor_in(PyObject* self) noexcept {
  return reinterpret_cast<ExportObject*>(self)->tensor;
}

/// A DLPack tensor that keeps ours alive.
template <class Managed>
struct Lent : Managed {
  explicit Lent(const Tensor& lent) : Managed(), tensor(lent) {
    this->dl_tensor = tensor.dl_tensor();
    this->deleter = [](Managed* self) {
      if (--static_cast<Lent*>(self)->owners == 0) delete static_cast<Lent*>(self);
    };
    if constexpr (kIsVersioned) {
      this->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
      this->flags = tensor.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    } else if (tensor.is_read_only()) {
      throw BufferError("this tensor is read-only, which DLPack cannot say before version 1.0");
    }
  }

  static constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  Tensor tensor;
  std::atomic<int> owners{1};
};

template <class Managed>
Ref make_capsule(const Tensor& tensor) {
  static constexpr const char* kName =
      Lent<Managed>::kIsVersioned ? "dltensor_versioned" : "dltensor";
  auto lent = std::make_unique<Lent<Managed>>(tensor);
  // A consumer renames the capsule, and from then on owns what it holds.
  Ref capsule = Ref::checked(PyCapsule_New(lent.get(), kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kName) != 0)
      delete static_cast<Lent<Managed>*>(PyCapsule_GetPointer(self, kName));
  }));
  static_cast<void>(lent.release());
  return capsule;
}

PyObject* dlpack(PyObject* self, PyObject* args, PyObject* kwargs) noexcept {
  static const char* keywords[] = {"stream", "max_version", "dl_device", "copy", nullptr};
  PyObject* stream = Py_None;
  PyObject* max_version = Py_None;
  PyObject* device = Py_None;
  PyObject* copy = Py_None;
  if (PyArg_ParseTupleAndKeywords(args, kwargs, "|$OOOO", const_cast<char**>(keywords), &stream,
                                  &max_version, &device, &copy) == 0)
    return nullptr;
  return entry_point([&] {
    if (copy == Py_True) throw BufferError("fastdispatch never copies an array");
    const Ref major = PyTuple_Check(max_version) ? item_at(max_version, 0) : Ref();
    const int is_versioned = major ? PyObject_IsTrue(major.get()) : 0;
    check_status(is_versioned);
    return is_versioned != 0 ? make_capsule<DLManagedTensorVersioned>(tensor_in(self))
                             : make_capsule<DLManagedTensor>(tensor_in(self));
  });
}

PyObject* dlpack_device(PyObject* self, PyObject*) noexcept {
  const DLDevice device = tensor_in(self).device();
  return Py_BuildValue("ii", static_cast<int>(device.device_type), device.device_id);
}

void deallocate_export(PyObject* self) noexcept {
  tensor_in(self).~Tensor();
  free_object(self);
}

Ref make_export(const Tensor& tensor) {
  Ref object = Ref::checked(as_object(PyObject_New(ExportObject, export_type)));
  new (&reinterpret_cast<ExportObject*>(object.get())->tensor) Tensor(tensor);
  return object;
}

/// Whether the user gave the backend a from_dlpack, which then replaces our direct path.
bool has_importer(std::string_view backend) {
  PyObject* const importers = package.importers;
  return PyDict_Size(importers) != 0 && PyDict_Contains(importers, make_text(backend).get()) == 1;
}

/// Null if this torch has no exchange API.
Ref make_torch_tensor(const Tensor& tensor) {
  // torch would ignore the first, and abort on the second.
  if (tensor.is_read_only() ||
      std::ranges::any_of(tensor.strides(), [](auto n) { return n < 0; })) {
    throw detail::ArrayError<BufferError>(
        nullptr, "C++ made a read-only or reversed tensor, which torch cannot hold; return a copy");
  }
  static constinit FASTDISPATCH_GUARDED_BY_GIL const DLPackExchangeAPI* api = nullptr;
  if (api == nullptr)
    api = exchange_api_of(as_type(get_attribute(import_module("torch"), "Tensor").get()));
  if (api == nullptr) return {};
  // A consumer that fails may or may not have called the deleter, so this call is an owner too.
  auto lent = std::make_unique<Lent<DLManagedTensorVersioned>>(tensor);
  ++lent->owners;
  void* made = nullptr;
  if (api->managed_tensor_to_py_object_no_sync(lent.get(), &made) != 0 || made == nullptr)
    throw_python_error();
  auto* const shared = lent.release();
  shared->deleter(shared);
  return Ref::steal(static_cast<PyObject*>(made));
}

}  // namespace

Ref export_array(const Tensor& tensor, Word backend) {
  const Key key = detail::Access::make<Key>(backend != 0 ? backend : detail::kNumpy);
  const std::string_view name = key.name();
  Ref array;
  if (!has_importer(name)) {
    if (name == "torch") array = make_torch_tensor(tensor);
    if (name == "numpy" && tensor.device().device_type == kDLCPU)
      array = make_numpy_array(detail::impl_of(tensor)->view(), make_export(tensor));
  }
  if (array) return array;
  return call(package.from_dlpack, key_to_python(key).get(), make_export(tensor).get());
}

void add_export_type(PyObject* module) {
  PyMethodDef* const methods = table_of({method("__dlpack__", dlpack, METH_VARARGS | METH_KEYWORDS),
                                         method("__dlpack_device__", dlpack_device, METH_NOARGS)});
  export_type =
      add_type<ExportObject>(module, "fastdispatch._core.Export", kFinalType,
                             {{Py_tp_methods, methods}, slot(Py_tp_dealloc, deallocate_export)});
}

}  // namespace fastdispatch::python
