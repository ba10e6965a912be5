// Puts a call's chain into words.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/dispatch/op_impl.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// An object that dispatch looked at.
struct Inspected {
  std::string name;  // such as "x" or "xs[2]"
  std::string type;
  Word keys;
};

/// Something that the chain offers the call to. The step of the modes holds several.
struct Handler {
  std::string name;     // such as "the 'numpy' kernel"
  std::string place;    // such as " at demo/ops.py:12"
  std::string refusal;  // why it declines without being run, or nothing
};

FASTDISPATCH_API Handler handler_of(const Kernel& kernel);

struct CallReport {
  const OpImpl& op;
  const Chain& chain;
  std::vector<Inspected> arguments = {};
  std::function<std::vector<Handler>(const Kernel&)> handlers_of = [](const Kernel& kernel) {
    return std::vector{handler_of(kernel)};
  };
};

FASTDISPATCH_API std::string explain(const CallReport& call);

/// For a call that reached the end of its chain.
FASTDISPATCH_API std::string no_kernel_message(const CallReport& call);

/// The same for a boxed call, as an exception.
[[noreturn]] FASTDISPATCH_API FASTDISPATCH_COLD void throw_no_kernel(const OpImpl& op, Chain chain,
                                                                     const Stack& stack);

// What the message and the explanation share.
std::vector<const Step*> steps_of(const Chain& chain);
std::string join_some(std::vector<std::string> parts, std::string_view separator = ", ");
std::string describe(const Inspected& argument);
std::string argument_types(const CallReport& call);
std::string backend_source(const CallReport& call);
std::string why_no_backend(const CallReport& call);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
