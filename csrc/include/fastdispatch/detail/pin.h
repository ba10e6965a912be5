// Keeps a table, and so its kernels, alive for one call, with no lock and no locked instruction.
//
// This is a hazard pointer. A call writes the table's address to a slot of its own thread, and
// whoever replaces a table frees it once no slot holds it.
#pragma once

#include <atomic>

#include "fastdispatch/detail/op_header.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Throws RecursionError if calls are nested too deep.
FASTDISPATCH_API HazardSlot* find_free_slot();
FASTDISPATCH_API void check_stack_reserve();
/// Pins the table of an op that changed while it was being pinned.
FASTDISPATCH_API FASTDISPATCH_COLD const Table* pin_again(const OpHeader& op,
                                                          HazardSlot& slot) noexcept;
/// Frees the replaced tables that no call holds.
FASTDISPATCH_API FASTDISPATCH_COLD void reclaim_tables() noexcept;

/// Throws RecursionError if the thread's stack is nearly full.
FASTDISPATCH_INLINE void check_stack(const ThreadState& state) {
  if (!state.room.holds_this_frame()) [[unlikely]]
    check_stack_reserve();
}

/// Orders a store before a load. Where the system lets a writer fence every other thread, callers
/// need only keep the compiler from swapping the two.
FASTDISPATCH_INLINE void reader_fence() noexcept {
#if defined(__linux__) || defined(_WIN32)
  std::atomic_signal_fence(std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

class Pin {
 public:
  FASTDISPATCH_INLINE Pin(const OpHeader& op, ThreadState& state)
      : op_(op), state_(state), slot_(state.next_slot) {
    // A taken slot is the end of a block, or belongs to a call that a fiber left suspended.
    if (slot_->load(std::memory_order_relaxed) != nullptr) [[unlikely]]
      slot_ = find_free_slot();
    state.next_slot = slot_ + 1;
    table_ = op.table.load(std::memory_order_relaxed);
    slot_->store(table_, std::memory_order_release);
    reader_fence();
    if (op.table.load(std::memory_order_acquire) != table_) [[unlikely]]
      table_ = pin_again(op, *slot_);
  }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;

  FASTDISPATCH_INLINE ~Pin() {
    slot_->store(nullptr, std::memory_order_release);
    state_.next_slot = slot_;
    reader_fence();
    if (op_.table.load(std::memory_order_relaxed) != table_) [[unlikely]]
      reclaim_tables();
  }

  const Table& table() const noexcept { return *table_; }

 private:
  const OpHeader& op_;
  ThreadState& state_;
  HazardSlot* slot_;
  const Table* table_;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
