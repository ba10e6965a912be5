// The part of an op that inline code reads.
#pragma once

#include <atomic>

#include "fastdispatch/detail/counted.h"
#include "fastdispatch/detail/shortcuts.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

struct FASTDISPATCH_VISIBLE OpHeader : Counted {
  std::atomic<const Table*> table{nullptr};
  std::atomic<bool> permanent{false};  // handles to it have stopped counting
  const Op* own_handle = nullptr;      // the one that kernels get
  Shortcuts shortcuts;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
