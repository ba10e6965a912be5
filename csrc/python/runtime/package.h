// What this module borrows from the Python package, and the names that it looks up. All are set
// once, at import, and never released.
#pragma once

#include <Python.h>

namespace fastdispatch::python {

struct Package {
  PyObject* dispatch_error;
  PyObject* schema_error;
  PyObject* registration_error;
  PyObject* key_class;
  PyObject* key_set_class;
  PyObject* tag_class;
  PyObject* tag_set_class;
  PyObject* op_class;
  PyObject* class_name;
  PyObject* locate;
  PyObject* classify;
  PyObject* decorate;
  PyObject* from_dlpack;
  PyObject* importers;
};

struct Names {
  PyObject* keys;
  PyObject* describe;
  PyObject* missing;
  PyObject* dispatch;
  PyObject* wrapper;
  PyObject* guard;
  PyObject* load;
  PyObject* greenlet;
  PyObject* getcurrent;
};

inline constinit Package package{};
inline constinit Names names{};

inline PyTypeObject* as_type(PyObject* object) noexcept {
  return reinterpret_cast<PyTypeObject*>(object);
}

}  // namespace fastdispatch::python
