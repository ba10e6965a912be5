// What torch's DLPack export does not check. The rules are in _torch.py.
#pragma once

#include <string>

#include "python/ref.h"

namespace fastdispatch::python {

bool is_torch_class(PyTypeObject* type) noexcept;

/// Learns, once, how to recognise a plain tensor.
void find_torch_layout();

/// Whether it is a dense CPU tensor that autograd has never seen. False proves nothing.
bool is_plain_torch_tensor(PyObject* tensor) noexcept;

/// Why C++ must not read the tensor's memory, or nothing.
std::string torch_refusal(PyObject* tensor);

void bump_torch_version(PyObject* tensor);

}  // namespace fastdispatch::python
