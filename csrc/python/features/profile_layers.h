// The profiler's two layers. Their fallback walks the rest of the chain itself, timing each step.
//
// The top one sees every call begin. `op.below` enters the chain under it, so the bottom one is
// there to pick such a call up again before the backend. Neither carries a call into the other
// language, which would convert its arguments and results.
#pragma once

#include <utility>

#include "fastdispatch/registration.h"

namespace fastdispatch::python {

std::pair<Registration, Registration> add_profile_fallbacks(Key top, Key bottom);

}  // namespace fastdispatch::python
