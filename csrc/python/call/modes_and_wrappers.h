// The steps of the chain that belong to no key: modes and wrapper types.
#pragma once

#include <vector>

#include "python/arguments/kernel_arguments.h"

namespace fastdispatch::python {

/// The wrapper classes among the arguments: subclasses before bases, and else left to right.
std::vector<Ref> wrapper_classes(const BoundCall& call);

// Each tries one after another. They return NotImplemented if all decline, and null if one raised.
PyObject* run_modes(const BoundCall& call);
PyObject* run_wrappers(const BoundCall& call);

/// The modes that are entered and not off, innermost first.
std::vector<Ref> active_modes();

}  // namespace fastdispatch::python
