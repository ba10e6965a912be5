// The kernels that c10_loops.cpp calls. fastdispatch_kernels.cpp mirrors them.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cstdint>
#include <utility>

#include "loop.h"

namespace {

// c10's keys are a closed list. This one is free for a layer that a guard switches on.
constexpr c10::DispatchKeySet kBelowLayer{c10::DispatchKeySet::FULL_AFTER,
                                          c10::DispatchKey::TESTING_ONLY_GenericMode};

std::int64_t fallback_count = 0;

std::int64_t empty(const at::Tensor& /*a*/, const at::Tensor& /*b*/) { return 1; }

std::int64_t add_one(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("native::layered", "")
                             .typed<decltype(empty)>();
  return op.redispatch(keys & kBelowLayer, a, b) + 1;
}

void pass_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  ++fallback_count;
  op.redispatchBoxed(keys & kBelowLayer, stack);
}

std::int64_t add_first(const at::Tensor& a, const at::Tensor& b) {
  return *a.const_data_ptr<std::int64_t>() + *b.const_data_ptr<std::int64_t>();
}

}  // namespace

std::int64_t bench::take_fallback_count() { return std::exchange(fallback_count, 0); }

TORCH_LIBRARY(native, lib) {
  lib.def("plain(Tensor a, Tensor b) -> int");
  lib.def("layered(Tensor a, Tensor b) -> int");
  lib.def("add_first(Tensor a, Tensor b) -> int");
}

// TORCH_FN makes the kernel a compile-time constant, which is c10's fastest form.
TORCH_LIBRARY_IMPL(native, CPU, lib) {
  lib.impl("plain", TORCH_FN(empty));
  lib.impl("layered", TORCH_FN(empty));
  lib.impl("add_first", TORCH_FN(add_first));
}

TORCH_LIBRARY_IMPL(native, TESTING_ONLY_GenericMode, lib) {
  lib.impl("layered", TORCH_FN(add_one));
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, lib) {
  lib.fallback(torch::CppFunction::makeFromBoxedFunction<&pass_on>());
}
