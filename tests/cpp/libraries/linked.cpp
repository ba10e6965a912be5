#include "linked.h"

namespace fd = fastdispatch;

namespace {
std::int64_t seven(const fd::Tensor&) { return 7; }
}  // namespace

FASTDISPATCH_LIBRARY(linked, lib) {
  lib.define("seven(Tensor x) -> int");
  lib.kernel<&seven>("seven", "numpy");
}

void linked::run_including(fd::Key key, const std::function<void()>& action) {
  const fd::IncludeGuard guard{key};
  action();
}

std::int64_t linked::call(const fd::Op& op, const fd::Tensor& x) {
  return op.typed<std::int64_t(const fd::Tensor&)>()(x);
}
