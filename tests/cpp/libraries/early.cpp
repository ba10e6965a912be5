// A kernel library that defines an op, and has kernels for two ops of others.
#include <fastdispatch/library.h>

namespace {
std::int64_t two(const fastdispatch::Tensor&) { return 2; }
}  // namespace

FASTDISPATCH_LIBRARY(early, lib) {
  lib.define("own(Tensor x) -> int");
  lib.kernel<&two>("host::present", "numpy");
  lib.kernel<&two>("host::later", "numpy");
  lib.kernel<&two>("host::blocked", "numpy");
}
