// The writer's side of detail/shortcuts.h. The caller holds the registry's lock.
#pragma once

#include "core/dispatch/op_impl.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Sends every call to the table, so that none finds an older kernel than another has.
void close_shortcuts(Shortcuts& shortcuts) noexcept;

/// Fills closed shortcuts from the op's table.
void open_shortcuts(OpImpl& op) noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
