#include "core/dispatch/hazards.h"

#include <algorithm>
#include <array>
#include <utility>

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include "core/base/os_threads.h"
#include "core/base/text.h"
#include "core/dispatch/dispatch_table.h"
#include "core/dispatch/thread_index.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

constinit HazardSlot no_hazard_slot{&no_hazard_slot};

namespace {

constexpr std::size_t kSlotsPerBlock = 16;
constexpr std::size_t kMaxNestedCalls = 10'000;

struct alignas(64) Block {
  Block() noexcept { slots.back().store(this, std::memory_order_relaxed); }

  std::array<HazardSlot, kSlotsPerBlock + 1> slots{};  // the last is never free, and ends the block
  std::atomic<Block*> next{nullptr};
  std::uintptr_t taken_at = 0;  // the frame of the last call that searched and found a slot here
};

/// One thread's slots. Never freed, but handed on when the thread ends.
struct Record {
  Block first;
  std::atomic<bool> in_use{true};
  Record* next = nullptr;
};

constinit std::atomic<Record*> records{nullptr};
constinit thread_local Record* own_record = nullptr;

constinit std::atomic<OwnedTable*> retired{nullptr};
constinit std::atomic<unsigned> reclaims_started{0};

void free_record(Record& record) noexcept {
  for (Block* block = &record.first; block != nullptr; block = block->next.load()) {
    for (std::size_t i = 0; i < kSlotsPerBlock; ++i) block->slots[i].store(nullptr);
  }
  record.in_use.store(false);
}

Record& claim_record() {
  Record* record = records.load();
  while (record != nullptr && record->in_use.exchange(true)) record = record->next;
  if (record == nullptr) {
    record = new Record;
    record->next = records.load();
    while (!records.compare_exchange_weak(record->next, record)) {
    }
  }
  own_record = record;
  thread_state().room = stack_room();
  list_this_thread();
  at_thread_exit(
      [](void* claimed) {
        own_record = nullptr;
        thread_state().next_slot = &no_hazard_slot;
        unlist_this_thread();
        free_record(*static_cast<Record*>(claimed));
      },
      record);
  return *record;
}

bool others_have_called() noexcept {
  for (const Record* record = records.load(); record != nullptr; record = record->next) {
    if (record != own_record && record->in_use.load()) return true;
  }
  return false;
}

bool is_pinned(const Table* table) noexcept {
  for (const Record* record = records.load(); record != nullptr; record = record->next) {
    for (const Block* block = &record->first; block != nullptr; block = block->next.load()) {
      for (const HazardSlot& slot : block->slots) {
        if (slot.load() == table) return true;
      }
    }
  }
  return false;
}

void push_retired(OwnedTable* table) noexcept {
  table->next_retired = retired.load();
  while (!retired.compare_exchange_weak(table->next_retired, table)) {
  }
}

#if !defined(_WIN32)
// The calls that other threads were making never return in a child.
[[maybe_unused]] const int kFreedAfterFork = pthread_atfork(nullptr, nullptr, [] {
  unlist_other_threads();
  for (Record* record = records.load(); record != nullptr; record = record->next) {
    if (record != own_record) free_record(*record);
  }
});
#endif

}  // namespace

void check_stack_reserve() {
  if (!stack_reserve().holds_this_frame()) return;
  throw RecursionError(
      "op calls are nested too deep for this thread's stack. Does a kernel call its own op "
      "without end?");
}

HazardSlot* find_free_slot() {
  Block* block = &(own_record != nullptr ? *own_record : claim_record()).first;
  // Greenlets that wait in calls hold slots too, but are not nested in each other. So a full block
  // counts towards the limit only if it was taken deeper in the stack than those before it.
  // Outside the room, as in a fiber, nothing else would stop a recursion, so all count.
  const bool counts_all = !thread_state().room.holds_this_frame();
  std::uintptr_t deepest = UINTPTR_MAX;
  for (std::size_t nested = 0; nested < kMaxNestedCalls; block = block->next.load()) {
    for (HazardSlot& slot : block->slots) {
      if (slot.load(std::memory_order_relaxed) != nullptr) continue;
      block->taken_at = this_frame();
      return &slot;
    }
    if (counts_all || block->taken_at < deepest) {
      if (nested != 0) deepest = block->taken_at;  // the first block is taken with no search
      nested += kSlotsPerBlock;
    }
    if (block->next.load() == nullptr) block->next.store(new Block);
  }
  throw RecursionError(concat("more than ", kMaxNestedCalls,
                              " op calls are nested. Does a kernel call its own op without end?"));
}

const Table* pin_again(const OpHeader& op, HazardSlot& slot) noexcept {
  const Table* table = nullptr;
  do {
    table = op.table.load();
    slot.store(table);
  } while (op.table.load() != table);
  reclaim_tables();  // a writer may have seen the first table in the slot, and left it to us
  return table;
}

void reclaim_tables() noexcept {
  OwnedTable* unused = nullptr;
  // A thread that leaves its table while this one holds the list finds the list empty, so look
  // again whenever another reclaim has started.
  for (unsigned started = ++reclaims_started, seen = started - 1; seen != started;
       seen = std::exchange(started, reclaims_started.load())) {
    for (OwnedTable* rest = retired.exchange(nullptr); rest != nullptr;) {
      OwnedTable* const table = std::exchange(rest, rest->next_retired);
      if (is_pinned(table)) {
        push_retired(table);
      } else {
        table->next_retired = std::exchange(unused, table);
      }
    }
  }
  // Last, because releasing a kernel can run any code.
  while (unused != nullptr) delete std::exchange(unused, unused->next_retired);
}

void retire_tables(std::vector<std::unique_ptr<OwnedTable>> tables) noexcept {
  if (tables.empty()) return;
  // A thread that has not called yet will claim its record, with a locked instruction, before it
  // reads any table.
  if (others_have_called()) writer_fence();
  for (std::unique_ptr<OwnedTable>& table : tables) push_retired(table.release());
  reclaim_tables();
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
