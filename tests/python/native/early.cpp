// A kernel for an op that Python defines later.
#include <fastdispatch/fastdispatch.h>

#include <cstdint>

namespace {

std::int64_t twice(std::int64_t n) { return 2 * n; }

}  // namespace

FASTDISPATCH_LIBRARY(early, lib) { lib.kernel<&twice>("twice", "default"); }
