#include "core/dispatch/thread_index.h"

#include "fastdispatch/detail/thread_state.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

#if defined(FASTDISPATCH_DETAIL_THREAD_INDEX)

constinit std::array<IndexedThread, 256> thread_index{};

namespace {
constinit thread_local bool is_ending = false;
}  // namespace

void list_this_thread() noexcept {
  if (is_ending) return;
  ThreadState& state = thread_state();
  const void* const thread = __builtin_thread_pointer();
  IndexedThread& entry = index_entry_of(thread);
  const void* free = nullptr;
  if (entry.thread.compare_exchange_strong(free, thread)) entry.state = &state;
}

void unlist_this_thread() noexcept {
  is_ending = true;
  const void* thread = __builtin_thread_pointer();
  index_entry_of(thread).thread.compare_exchange_strong(thread, nullptr);
}

void unlist_other_threads() noexcept {
  for (IndexedThread& entry : thread_index) {
    if (entry.thread != __builtin_thread_pointer()) entry.thread = nullptr;
  }
}

#else

void list_this_thread() noexcept {}
void unlist_this_thread() noexcept {}
void unlist_other_threads() noexcept {}

#endif

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
