// Carries exceptions between the two languages. ref.h declares this.
#include <new>
#include <stdexcept>

#include "fastdispatch/errors.h"
#include "python/runtime/package.h"
#include "python/runtime/ref.h"

namespace fastdispatch::python {
namespace {

Ref take_exception() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const Ref owned_type = Ref::steal(type);
  const Ref owned_traceback = Ref::steal(traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  return Ref::steal(value);
}

/// Reads the arguments, because str() would run the user's code.
std::string describe_exception(PyObject* exception) {
  PyObject* const arguments = exception_arguments(exception);
  const Ref first = arguments != nullptr ? item_at(arguments, 0) : Ref();
  const std::string type = Py_TYPE(exception)->tp_name;
  return first && PyUnicode_Check(first.get()) ? type + ": " + printable(first.get()) : type;
}

void raise(PyObject* type, const char* message) noexcept {
  const Ref text = Ref::steal(PyUnicode_DecodeUTF8(
      message, static_cast<Py_ssize_t>(std::char_traits<char>::length(message)),
      "backslashreplace"));
  if (text) PyErr_SetObject(type, text.get());
}

template <class... Errors>
bool is_any(const std::exception& error) noexcept {
  return (... || (dynamic_cast<const Errors*>(&error) != nullptr));
}

PyObject* python_class_of(const std::exception& error) noexcept {
  if (is_any<DispatchError>(error)) return package.dispatch_error;
  if (is_any<SchemaError>(error)) return package.schema_error;
  if (is_any<RegistrationError>(error)) return package.registration_error;
  if (is_any<LookupError>(error)) return PyExc_LookupError;
  if (is_any<TypeError>(error)) return PyExc_TypeError;
  if (is_any<BufferError>(error)) return PyExc_BufferError;
  if (is_any<RecursionError>(error)) return PyExc_RecursionError;
  if (is_any<std::bad_alloc>(error)) return PyExc_MemoryError;
  if (is_any<std::out_of_range>(error)) return PyExc_IndexError;
  if (is_any<std::overflow_error>(error)) return PyExc_OverflowError;
  if (is_any<ValueError, std::invalid_argument, std::domain_error, std::length_error,
             std::range_error>(error))
    return PyExc_ValueError;
  return PyExc_RuntimeError;
}

}  // namespace

struct PythonError::Held {
  explicit Held(Ref taken)
      : exception(std::move(taken)), text(describe_exception(exception.get())) {}

  SharedRef exception;
  std::string text;
};

PythonError::PythonError() : held_(std::make_shared<Held>(take_exception())) {}

const char* PythonError::what() const noexcept { return held_->text.c_str(); }

PyObject* PythonError::exception() const noexcept { return held_->exception.get(); }

void PythonError::restore() const noexcept {
  PyErr_Restore(Py_NewRef(Py_TYPE(exception())), Py_NewRef(exception()),
                PyException_GetTraceback(exception()));
}

bool PythonError::is(PyObject* type) const noexcept {
  return PyErr_GivenExceptionMatches(exception(), type) != 0;
}

void throw_python_error() {
  if (PyErr_Occurred() == nullptr)
    PyErr_SetString(PyExc_SystemError, "a function failed without setting an exception");
  throw PythonError();
}

void throw_python_error(PyObject* type, const std::string& message) {
  raise(type, message.c_str());
  throw PythonError();
}

void raise_current_exception() noexcept {
  park_if_abandoned();
  try {
    throw;
  } catch (const PythonError& error) {
    error.restore();
  } catch (const std::exception& error) {
    raise(python_class_of(error), error.what());
  } catch (...) {
    raise(PyExc_RuntimeError, "a C++ kernel threw something that is no std::exception");
  }
}

}  // namespace fastdispatch::python
