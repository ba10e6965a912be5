// An op's dispatch table, and the one walk of it that Python calls, C++ calls and reports share.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "fastdispatch/detail/counted.h"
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

/// A kernel at its place in the chain.
struct Step {
  TypedFunction typed = nullptr;  // null unless it is a C++ kernel with the op's own signature
  void* python = nullptr;         // null unless it is a callable that takes the canonical form
  Word gate = 0;                  // the layer or mark that must be on; 0 from the backend down
  Word turns_off = 0;
  Word backend = 0;  // the only backend that it serves, or 0
  BoxedFunction boxed = nullptr;
  const Kernel* kernel = nullptr;  // null at the end of the chain
  const Step* next = nullptr;      // if it declines; null after the last gated step
};

/// Never changed once published. Registering makes a new one.
struct Table {
  Word gates = 0;  // of all its steps
  Word backend_count = 0;
  const Step* const* by_backend = nullptr;
  const Step* default_step = nullptr;
  const Step* steps = nullptr;                 // the gated ones come first, in dispatch order
  std::array<std::uint32_t, 64> by_gate = {};  // the index of each gate's first step
};

/// The part of an op that inline code reads.
struct FASTDISPATCH_VISIBLE OpHeader : Counted {
  std::atomic<const Table*> table{nullptr};
  std::atomic<bool> permanent{false};  // handles to it have stopped counting
};

/// For each layer's bit, the gates that come after it. Entry 0 lets every gate through.
FASTDISPATCH_API extern std::array<std::atomic<Word>, 64> gates_below;

/// The steps of one call, in order.
class Chain {
 public:
  /// `start` is 0, or the bit of the layer that the call enters after.
  FASTDISPATCH_INLINE Chain(const Table& table, Word arguments, const ThreadState& state,
                            unsigned start) noexcept
      : table_(table),
        gates_(call_gates(arguments, state) & table.gates),
        backend_(call_backend(arguments, state)) {
    if (gates_ != 0) [[unlikely]] gates_ &= gates_below[start].load(std::memory_order_relaxed);
  }

  FASTDISPATCH_INLINE const Step* first() const noexcept {
    if (gates_ == 0) [[likely]] return backend_step();
    std::uint32_t index = UINT32_MAX;
    for (Word rest = gates_; rest != 0; rest &= rest - 1) {
      index = std::min(index, table_.by_gate[static_cast<unsigned>(std::countr_zero(rest))]);
    }
    return gated_step(table_.steps + index);
  }

  const Step* after(const Step& step) const noexcept {
    return step.gate != 0 ? gated_step(step.next) : step.next;
  }

  const Table& table() const noexcept { return table_; }
  Word backend() const noexcept { return backend_; }
  Word gates() const noexcept { return gates_; }

 private:
  FASTDISPATCH_INLINE const Step* backend_step() const noexcept {
    return backend_ < table_.backend_count ? table_.by_backend[backend_] : table_.default_step;
  }

  const Step* gated_step(const Step* step) const noexcept {
    for (; step != nullptr; step = step->next) {
      if ((step->gate & gates_) != 0 && (step->backend == 0 || step->backend == backend_))
        return step;
    }
    return backend_step();
  }

  const Table& table_;
  Word gates_;
  Word backend_;
};

/// Holds a layer off while it handles a call.
class HandlerScope {
 public:
  FASTDISPATCH_INLINE HandlerScope(ThreadState& state, const OpHeader& op,
                                   const Step& step) noexcept
      : state_(state), saved_(state.handlers) {
    state.handlers = {saved_.running | step.turns_off, saved_.off | step.turns_off,
                      step.gate != 0 ? &op : saved_.op};
  }
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  FASTDISPATCH_INLINE ~HandlerScope() { state_.handlers = saved_; }

 private:
  ThreadState& state_;
  Handlers saved_;
};

}  // namespace detail
}  // namespace fastdispatch::inline FASTDISPATCH_ABI
