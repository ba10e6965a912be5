// A kernel library with one of each kind of registration, for loads that run out of memory.
#include <fastdispatch/library.h>

namespace {

std::int64_t two(const fastdispatch::Tensor&) { return 2; }

bool three(const fastdispatch::Op&, fastdispatch::Stack& stack) {
  stack.clear();
  stack.push(3);
  return true;
}

}  // namespace

FASTDISPATCH_LIBRARY(fragile, lib) {
  lib.define("own(Tensor x) -> int");
  lib.kernel<&two>("own", "numpy");
  lib.kernel<&two>("present", "numpy");
  lib.kernel<&two>("later", "numpy");
  lib.fallback<&three>("torch");
}
