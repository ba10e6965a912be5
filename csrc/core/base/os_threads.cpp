#include "core/base/os_threads.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>

#if defined(_WIN32)
#include <windows.h>
#else
#include <pthread.h>
#endif
#if defined(__linux__)
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "core/base/lock.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

StackRange ask_stack_bounds() noexcept {
#if defined(_WIN32)
  ULONG_PTR lowest = 0;
  ULONG_PTR highest = 0;
  GetCurrentThreadStackLimits(&lowest, &highest);
  return {lowest, highest - lowest};
#elif defined(__APPLE__)
  const std::size_t size = pthread_get_stacksize_np(pthread_self());
  return {reinterpret_cast<std::uintptr_t>(pthread_get_stackaddr_np(pthread_self())) - size, size};
#elif defined(__linux__)
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(lowest), size};
#else
  return {};
#endif
}

const StackRange& stack_bounds() noexcept {
  static constinit thread_local StackRange bounds;
  if (bounds.size == 0) bounds = ask_stack_bounds();
  return bounds;
}

#if defined(__linux__)
bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

// For kernels before 4.14 and sandboxes that refuse membarrier. Taking write access away from a
// dirty page interrupts every core that is running this process.
void fence_by_page_protection() noexcept {
  const std::lock_guard lock(registry_mutex());
  static void* const page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(page, 1, PROT_READ | PROT_WRITE);
  *static_cast<volatile char*>(page) = 1;
  mprotect(page, 1, PROT_READ);
}
#endif

}  // namespace

void writer_fence() noexcept {
#if defined(_WIN32)
  FlushProcessWriteBuffers();
#elif defined(__linux__)
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
      membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    return;
  fence_by_page_protection();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Not a thread_local destructor: those may run before other destructors that still call ops.
void at_thread_exit(void (*release)(void*), void* argument) {
#if defined(_WIN32)
  static const DWORD slot = FlsAlloc(release);
  FlsSetValue(slot, argument);
#else
  static const pthread_key_t slot = [release] {
    pthread_key_t made{};
    pthread_key_create(&made, release);
    return made;
  }();
  pthread_setspecific(slot, argument);
#endif
}

StackRange stack_reserve() noexcept {
  constexpr std::size_t kReserveBytes = std::size_t{128} * 1024;
  const StackRange& bounds = stack_bounds();
  return {bounds.lowest, std::min(kReserveBytes, bounds.size / 2)};
}

StackRange stack_room() noexcept {
  constexpr std::size_t kMaxBytes = std::size_t{8} * 1024 * 1024;  // a stack may have no limit
  const StackRange& bounds = stack_bounds();
  const std::size_t size = std::min(bounds.size - stack_reserve().size, kMaxBytes);
  return {bounds.lowest + bounds.size - size, size};
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
