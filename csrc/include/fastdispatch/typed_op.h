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
    const detail::Word keys = detail::keys_in_all(arguments...);
    detail::ThreadState& state = detail::thread_state();
    const detail::Pin pin(*op_.inside_, state);
    const detail::Step* const step = detail::Chain::shortcut(pin.table(), keys, state, op_.start_);
    if (step == nullptr || step->typed == nullptr) [[unlikely]]
      return walk(pin.table(), keys, state, arguments...);
    detail::Result<R> result;
    if (call_typed(*step, result, arguments...)) [[likely]]
      return result.take();
    return walk_on(detail::Chain(pin.table(), keys), step->next, state, arguments...);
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

  FASTDISPATCH_INLINE static bool call_typed(const detail::Step& step, detail::Result<R>& result,
                                             detail::Passed<detail::Owned<Declared>>... arguments) {
    using Entry = detail::TypedEntry<R, detail::Owned<Declared>...>;
    return reinterpret_cast<Entry>(step.typed)(result, arguments...);
  }

  /// Runs the first step. It has no loop, so that a layer which handles the call pays for none.
  FASTDISPATCH_NOINLINE R walk(const detail::Table& table, detail::Word keys,
                               detail::ThreadState& state,
                               detail::Passed<detail::Owned<Declared>>... arguments) const {
    const detail::Chain chain(table, keys, state, op_.start_);
    const detail::Step* step = chain.first();
    if (step->gate != 0) [[likely]] {
      detail::Result<R> result;
      if (run(*step, chain, state, result, arguments...)) [[likely]]
        return result.take();
      step = chain.after(*step);
    }
    return walk_on(chain, step, state, arguments...);
  }

  FASTDISPATCH_INLINE bool run(const detail::Step& step, const detail::Chain chain,
                               detail::ThreadState& state, detail::Result<R>& result,
                               detail::Passed<detail::Owned<Declared>>... arguments) const {
    const detail::HandlerScope scope(state, *op_.inside_, step);
    if (step.typed != nullptr) return call_typed(step, result, arguments...);
    Stack stack;
    (detail::push_argument(stack, arguments), ...);
    if (!op_.run_boxed(step, stack, chain.backend())) return false;
    result.fill([&] { return detail::take_results(stack, std::type_identity<R>{}); });
    return true;
  }

  FASTDISPATCH_NOINLINE R walk_on(const detail::Chain chain, const detail::Step* step,
                                  detail::ThreadState& state,
                                  detail::Passed<detail::Owned<Declared>>... arguments) const {
    for (; step->kernel != nullptr; step = chain.after(*step)) {
      detail::Result<R> result;
      if (run(*step, chain, state, result, arguments...)) return result.take();
    }
    Stack stack;
    (detail::push_argument(stack, arguments), ...);
    op_.throw_no_kernel(chain, stack);
  }

  Op op_;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
