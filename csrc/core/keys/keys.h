// What the library knows about each key.
#pragma once

#include <string>

#include "fastdispatch/key.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// Never changed or freed once its key is made.
struct KeyInfo {
  std::string name;
  int priority;
  bool reentrant;
};

/// `word` is one layer's bit or a backend's index.
FASTDISPATCH_API const KeyInfo& info_of(Word word) noexcept;

/// Dispatch order: by falling priority, then by name.
bool runs_before(Word layer, Word other) noexcept;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
