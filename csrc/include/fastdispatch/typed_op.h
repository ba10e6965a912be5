// Calls an op with C++ arguments.
#pragma once

#include <type_traits>
#include <utility>

#include "fastdispatch/detail/boxing.h"
#include "fastdispatch/detail/pin.h"
#include "fastdispatch/op.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

/// Made by Op::typed. Between typed caller and typed kernel nothing is boxed, copied or allocated.
template <class R, class... Declared>
class TypedOp<R(Declared...)> {
 public:
  FASTDISPATCH_INLINE R operator()(detail::Passed<detail::Owned<Declared>>... arguments) const {
    detail::Word keys = 0;
    ((keys = detail::merge(keys, detail::keys_in(arguments))), ...);
    detail::ThreadState& state = detail::thread_state();
    const detail::Pin pin(*op_.inside_, state);
    const detail::Chain chain(pin.table(), keys, state, op_.start_);
    const detail::Step* step = chain.first();
    if (step->gate == 0 && step->typed != nullptr) [[likely]] {
      if (detail::Outcome<R> outcome = call_typed(*step, arguments...)) [[likely]]
        return take(outcome);
      step = step->next;
    }
    return walk(chain, step, state, arguments...);
  }

  /// The same op, entering the chain after `layer`.
  TypedOp below(detail::KeyArgument layer) const { return TypedOp(op_.below(layer), Checked{}); }

 private:
  friend struct detail::Access;
  struct Checked {};

  TypedOp(const Op& op, Checked) noexcept : op_(op) {}
  explicit TypedOp(const Op& op) : op_(op) {
    op.check_signature(detail::kSignature<R, detail::Owned<Declared>...>);
  }

  FASTDISPATCH_INLINE static detail::Outcome<R> call_typed(
      const detail::Step& step, detail::Passed<detail::Owned<Declared>>... arguments) {
    using Entry = detail::TypedEntry<R, detail::Owned<Declared>...>;
    return reinterpret_cast<Entry>(step.typed)(arguments...);
  }

  FASTDISPATCH_INLINE static R take([[maybe_unused]] detail::Outcome<R>& outcome) {
    if constexpr (!std::is_void_v<R>) return std::move(*outcome);
  }

  FASTDISPATCH_NOINLINE R walk(const detail::Chain chain, const detail::Step* step,
                               detail::ThreadState& state,
                               detail::Passed<detail::Owned<Declared>>... arguments) const {
    for (; step->kernel != nullptr; step = chain.after(*step)) {
      const detail::HandlerScope scope(state, *op_.inside_, *step);
      if (step->typed != nullptr) {
        if (detail::Outcome<R> outcome = call_typed(*step, arguments...)) return take(outcome);
        continue;
      }
      Stack stack;
      (detail::push_argument(stack, arguments), ...);
      if (op_.run_boxed(*step, stack, chain.backend()))
        return detail::take_results(stack, std::type_identity<R>{});
    }
    Stack stack;
    (detail::push_argument(stack, arguments), ...);
    op_.throw_no_kernel(chain, stack);
  }

  Op op_;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
