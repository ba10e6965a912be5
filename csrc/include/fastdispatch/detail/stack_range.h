// A part of a thread's stack.
#pragma once

#include <cstdint>

#if defined(_MSC_VER)
#include <intrin.h>
#endif

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Where the running function's frame is. Stacks grow towards lower addresses.
FASTDISPATCH_INLINE std::uintptr_t this_frame() noexcept {
#if defined(_MSC_VER)
  return reinterpret_cast<std::uintptr_t>(_AddressOfReturnAddress());
#else
  return reinterpret_cast<std::uintptr_t>(__builtin_dwarf_cfa());  // it needs no frame pointer
#endif
}

struct StackRange {
  /// Always false in a fiber, which runs on a stack of its own.
  FASTDISPATCH_INLINE bool holds_this_frame() const noexcept {
    return this_frame() - lowest < size;
  }

  std::uintptr_t lowest = 0;
  std::uintptr_t size = 0;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
