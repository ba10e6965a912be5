// The writer's side of pin.h: frees a replaced table once no call holds it.
#pragma once

#include <memory>
#include <vector>

#include "fastdispatch/detail/pin.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

struct OwnedTable;

/// Never free, so a thread's first call takes the slow path that gives it real slots.
extern HazardSlot no_hazard_slot;

/// Takes tables that no op points to any more. It may release kernels, so the caller holds no lock.
void retire_tables(std::vector<std::unique_ptr<OwnedTable>> tables) noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
