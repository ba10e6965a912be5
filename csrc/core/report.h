// Puts a call's chain into words.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/op_impl.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// An object that dispatch looked at.
struct Inspected {
  std::string name;  // such as "x" or "xs[2]"
  std::string type;
  Word keys;
};

struct CallReport {
  const OpImpl& op;
  const Chain& chain;
  std::vector<Inspected> arguments = {};
  /// Why a kernel declines these arguments without being run, or nothing.
  std::function<std::string(const Kernel&)> refusal = nullptr;
};

/// For a call that reached the end of its chain.
FASTDISPATCH_API std::string no_kernel_message(const CallReport& call);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
