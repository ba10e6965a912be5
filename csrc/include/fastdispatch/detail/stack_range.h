// A part of a thread's stack.
#pragma once

#include <cstdint>

#if defined(_MSC_VER)
#include <intrin.h>
#endif

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

struct StackRange {
  /// Whether the running function's frame lies in it. A fiber's, on a stack of its own, never does.
  FASTDISPATCH_INLINE bool is_reached() const noexcept {
#if defined(_MSC_VER)
    const void* const here = _AddressOfReturnAddress();
#else
    const void* const here = __builtin_dwarf_cfa();  // it needs no frame pointer
#endif
    return reinterpret_cast<std::uintptr_t>(here) - lowest < size;
  }

  std::uintptr_t lowest = 0;
  std::uintptr_t size = 0;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
