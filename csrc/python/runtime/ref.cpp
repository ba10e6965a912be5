#include "python/runtime/ref.h"

#include "python/runtime/package.h"

namespace fastdispatch::python {

Ref make_tuple(std::span<PyObject* const> items) {
  Ref tuple = Ref::checked(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  Py_ssize_t index = 0;
  for (PyObject* item : items) PyTuple_SET_ITEM(tuple.get(), index++, Py_NewRef(item));
  return tuple;
}

bool has_base_named(PyTypeObject* type, std::string_view name) noexcept {
  while (type != nullptr && type->tp_name != name) type = type->tp_base;
  return type != nullptr;
}

Ref find_attribute(PyObject* object, PyObject* name) {
  PyObject* found = nullptr;
  check_status(PyObject_GetOptionalAttr(object, name, &found));
  return Ref::steal(found);
}

Ref make_text(std::string_view text) {
  return Ref::checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

Ref intern(std::string_view name) {
  PyObject* text = make_text(name).release();
  PyUnicode_InternInPlace(&text);
  return Ref::steal(text);
}

std::string_view utf8_of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* const bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (bytes == nullptr) throw_python_error();
  return {bytes, static_cast<std::size_t>(size)};
}

std::string printable(PyObject* text) {
  const Ref bytes = Ref::checked(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
  return {PyBytes_AS_STRING(bytes.get()), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes.get()))};
}

std::string type_name_of(PyObject* object) {
  if (object == Py_None) return "None";
  return printable(call(package.class_name, as_object(Py_TYPE(object))).get());
}

}  // namespace fastdispatch::python
