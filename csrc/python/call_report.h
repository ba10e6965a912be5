// Describes a Python call's arguments for the core's reports.
#pragma once

#include "python/op_object.h"

namespace fastdispatch::python {

[[noreturn]] FASTDISPATCH_COLD void throw_no_kernel(const OpObject& op, detail::Chain chain,
                                                    PyObject* const* arguments);

}  // namespace fastdispatch::python
