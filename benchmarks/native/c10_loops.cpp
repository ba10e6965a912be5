// Calls through PyTorch's dispatcher. fastdispatch_loops.cpp mirrors them.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <cstdint>

#include "loop.h"

namespace {

using Signature = std::int64_t(const at::Tensor&, const at::Tensor&);

constexpr auto kLayer = c10::DispatchKey::TESTING_ONLY_GenericMode;

struct Call {
  explicit Call(const char* name)
      : op(c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>()) {}

  c10::InferenceMode no_autograd;
  c10::TypedOperatorHandle<Signature> op;
  at::Tensor a = at::empty({4});
  at::Tensor b = at::empty({4});
};

std::int64_t typed_calls(const Call& call, std::int64_t n) {
  return bench::sum_of(n, [&] { return call.op.call(call.a, call.b); });
}

[[gnu::noinline]] std::int64_t call_once(const Call& call) { return call.op.call(call.a, call.b); }

[[gnu::noinline]] std::int64_t guard_once(c10::DispatchKeySet layer) {
  const c10::impl::ExcludeDispatchKeyGuard guard{layer};
  bench::barrier();
  return 1;
}

}  // namespace

BENCH_LOOP(typed_call) { return typed_calls(Call{"native::plain"}, n); }

BENCH_LOOP(typed_call_alone) {
  const Call call{"native::plain"};
  return bench::sum_of(n, [&] { return call_once(call); });
}

BENCH_LOOP(layered_call) {
  const Call call{"native::layered"};
  const c10::impl::IncludeDispatchKeyGuard on{kLayer};
  return typed_calls(call, n);
}

BENCH_LOOP(fallback_call) {
  const Call call{"native::plain"};
  const c10::impl::IncludeDispatchKeyGuard on{kLayer};
  const std::int64_t sum = typed_calls(call, n);
  return sum + bench::take_fallback_count();
}

// The stack is kept between calls, so that c10 allocates nothing either.
BENCH_LOOP(boxed_call) {
  const Call call{"native::plain"};
  torch::jit::Stack stack;
  return bench::sum_of(n, [&] {
    stack.emplace_back(call.a);
    stack.emplace_back(call.b);
    call.op.callBoxed(stack);
    const std::int64_t result = stack.back().toInt();
    stack.pop_back();
    return result;
  });
}

BENCH_LOOP(guard) {
  const Call call{"native::layered"};
  const c10::impl::IncludeDispatchKeyGuard on{kLayer};
  c10::DispatchKeySet layer{kLayer};
  bench::escape(layer);
  const std::int64_t sum = bench::sum_of(n, [&] { return guard_once(layer); });

  const bool restored = call_once(call) == 2;
  const c10::impl::ExcludeDispatchKeyGuard off{layer};
  return restored && call_once(call) == 1 ? sum : 0;
}
