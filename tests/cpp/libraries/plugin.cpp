// A kernel library in two blocks, the first of which needs the second's op.
#include <fastdispatch/fastdispatch.h>

namespace fd = fastdispatch;

namespace {

std::int64_t one(const fd::Tensor&) { return 1; }

bool add_ten(const fd::Op& op, fd::Stack& stack) {
  op.below("test.low").call_boxed(stack);
  stack.push(stack.pop<std::int64_t>() + 10);
  return true;
}

}  // namespace

FASTDISPATCH_LIBRARY(plugin, lib) {
  lib.kernel<&one>("one", "numpy");
  lib.fallback<&add_ten>(fd::layer("test.low", -1));
}

FASTDISPATCH_LIBRARY(plugin, lib) { lib.define("one(Tensor x) -> int", {fd::Tag::pointwise}); }
