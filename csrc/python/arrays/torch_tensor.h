// What torch's DLPack export does not check. The rules are in tensor_checks.py.
#pragma once

#include <string>

#include "fastdispatch/detail/tensor_impl.h"
#include "python/runtime/ref.h"

namespace fastdispatch::python {

bool is_torch_class(PyTypeObject* type) noexcept;

/// Learns, once, how to recognise a plain tensor.
void find_torch_layout();

/// Whether it is a dense CPU tensor that neither autograd nor a tracer has seen. False proves
/// nothing.
bool is_plain_torch_tensor(PyObject* tensor) noexcept;

/// A plain tensor's storage, borrowed, if it has a Python object yet and holds all of `view`, which
/// is not empty. Else null. It runs no Python code.
PyObject* plain_torch_storage(PyObject* tensor, const DLTensor& view) noexcept;

/// Any tensor's storage. Null unless it holds all of `view`, which is not empty.
Ref hold_torch_storage(PyObject* tensor, const DLTensor& view);

/// Whether the storage that `view` was made from, which need no longer be the tensor's, still holds
/// all of it.
bool torch_storage_holds(PyObject* storage, PyObject* tensor, const DLTensor& view);

bool torch_has_elements(PyObject* tensor);

/// Why C++ must not read the tensor's memory, or nothing.
std::string torch_refusal(PyObject* tensor);

void bump_torch_version(PyObject* tensor);

}  // namespace fastdispatch::python
