// An op's dispatch table, and the one walk of it that Python calls, C++ calls and reports share.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "fastdispatch/detail/thread_state.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

class Op;
class Stack;

namespace detail {

struct Kernel;
struct Step;

using TypedFunction = void (*)();
/// Returns false to decline, and then leaves the stack as it was.
using BoxedFunction = bool (*)(const Op& op, Stack& stack, const Step& step, Word backend);

/// A whole boxed call, which enters the chain after the bit `start`.
using BoxedCall = void (*)(const OpHeader& op, unsigned start, Stack& stack);

/// A kernel at its place in the chain.
struct Step {
  TypedFunction typed = nullptr;  // null unless it is a C++ kernel with the op's own signature
  void* python = nullptr;         // null unless it is a callable that takes the canonical form
  void* body = nullptr;           // null unless it is the function that the op was made from
  Word gate = 0;                  // the layer or mark that must be on; 0 from the backend down
  Word turns_off = 0;
  Word backend = 0;  // the only backend that it serves, or 0
  BoxedFunction boxed = nullptr;
  const Kernel* kernel = nullptr;  // null at the end of the chain
  const Step* next = nullptr;      // if it declines; null after the last gated step

  friend bool operator==(const Step&, const Step&) noexcept = default;
};

/// Never changed once published. Registering makes a new one.
struct Table {
  Word gates = kBackendMask;  // of all its steps, and the bits of an included backend
  Word backend_count = 0;
  const Step* const* by_backend = nullptr;
  const Step* default_step = nullptr;
  std::array<const Step*, 64> by_gate = {};  // each bit's first step; they lie in dispatch order
};

/// For each layer's bit, the gates that come after it and the bits of the backend and its marks.
/// Entry 0 has every bit.
FASTDISPATCH_API extern std::array<std::atomic<Word>, 64> gates_below;

/// Those of the gates `on` that are open to a call which enters after the bit `start`.
FASTDISPATCH_INLINE Word open_gates(Word on, const ThreadState& state, unsigned start) noexcept {
  return on & ~gates_turned_off(state) & gates_below[start].load(std::memory_order_relaxed);
}

/// The steps of one call, in order. It fits in two registers.
class Chain {
 public:
  /// `start` is 0, or the bit of the layer that the call enters after.
  FASTDISPATCH_INLINE Chain(const Table& table, Word arguments, const ThreadState& state,
                            unsigned start) noexcept
      : table_(&table),
        keys_(call_backend(arguments, state) |
              (open_gates(table.gates & gates_turned_on(arguments, state), state, start) &
               ~kBackendMask)) {}

  /// The chain of a call for which plain_first found a step.
  Chain(const Table& table, Word arguments) noexcept : table_(&table), keys_(arguments) {}

  /// What first() would be, if the arguments carry one plain backend or none and the thread adds
  /// nothing. That is most calls. Otherwise null.
  FASTDISPATCH_INLINE static const Step* plain_first(const Table& table, Word arguments,
                                                     const ThreadState& state,
                                                     unsigned start) noexcept {
    const Word added = table.gates & gates_turned_on(0, state);
    if (arguments >= table.backend_count || (added != 0 && open_gates(added, state, start) != 0))
        [[unlikely]]
      return nullptr;
    const Step* const step = table.by_backend[arguments];
    FASTDISPATCH_ASSUME(step != nullptr);
    return step;
  }

  FASTDISPATCH_INLINE const Step* first() const noexcept {
    Word rest = gates();
    if (rest == 0) return backend_step();
    const Step* step = table_->by_gate[static_cast<unsigned>(std::countr_zero(rest))];
    while ((rest &= rest - 1) != 0) [[unlikely]]
      step = std::min(step, table_->by_gate[static_cast<unsigned>(std::countr_zero(rest))]);
    return step->backend == 0 ? step : gated_step(step);
  }

  const Step* after(const Step& step) const noexcept {
    return step.gate != 0 ? gated_step(step.next) : step.next;
  }

  const Table& table() const noexcept { return *table_; }
  Word backend() const noexcept { return keys_ & kBackendMask; }
  Word gates() const noexcept { return keys_ & ~kBackendMask; }

 private:
  const Step* backend_step() const noexcept {
    return backend() < table_->backend_count ? table_->by_backend[backend()] : table_->default_step;
  }

  const Step* gated_step(const Step* step) const noexcept {
    for (; step != nullptr; step = step->next) {
      if ((step->gate & keys_) != 0 && (step->backend == 0 || step->backend == backend()))
        return step;
    }
    return backend_step();
  }

  const Table* table_;
  Word keys_;  // the backend, and the gates that are on and have a step
};

/// Holds a layer off while it handles a call.
class HandlerScope {
 public:
  FASTDISPATCH_INLINE HandlerScope(ThreadState& state, const OpHeader& op,
                                   const Step& step) noexcept
      : state_(state),
        running_(state.handlers.running),
        op_(state.handlers.op),
        off_(state.handlers.off) {
    state.handlers = {running_ | step.turns_off, step.gate != 0 ? &op : op_, off_ | step.turns_off};
  }
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  FASTDISPATCH_INLINE ~HandlerScope() { state_.handlers = {running_, op_, off_}; }

 private:
  ThreadState& state_;
  Word running_;
  const OpHeader* op_;
  Word off_;
};

}  // namespace detail
}  // namespace fastdispatch::inline FASTDISPATCH_ABI
