// The process's ops and the history of their registrations.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/dispatch/op_impl.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// What defining an op does when its own module has defined the name before.
enum class Redefinition : std::uint8_t { Refuse, StartAfresh, TakeOverKernels };

struct Definition {
  OpPtr op;
  std::shared_ptr<Kernel> body = nullptr;
  Redefinition redefinition = Redefinition::Refuse;
};

struct Addition {
  std::shared_ptr<Kernel> kernel;
  OpPtr op = {};  // null for a fallback, and for a kernel that names its op, which need not exist
};

struct Batch {
  std::vector<Definition> definitions = {};
  std::vector<Addition> additions = {};
};

/// Applies all of the batch, or throws RegistrationError and applies none.
FASTDISPATCH_API void commit(const Batch& batch);

inline Registration add(const Addition& addition) {
  commit({.additions = {addition}});
  return Access::make<Registration>(addition.kernel);
}

/// The kernels of the op now under the name that `definition` could not take over.
FASTDISPATCH_API Kernels kernels_left_behind(const Definition& definition);

/// Its registrations now, oldest first.
FASTDISPATCH_API Kernels kernels_of(const OpImpl& op);

/// Lets calls go straight to a Python callable that was not known when its kernel was registered.
FASTDISPATCH_API void set_python_entry(Kernel& kernel, void* callable);

/// These two do nothing the second time.
FASTDISPATCH_API void remove_kernel(Kernel& kernel);
FASTDISPATCH_API void remove_op(OpImpl& op);

/// Null if no op has the name.
FASTDISPATCH_API OpPtr find_op(std::string_view name);
FASTDISPATCH_API std::vector<std::string> op_names();
FASTDISPATCH_API std::size_t op_count();
FASTDISPATCH_API std::string no_such_op(std::string_view name);

/// Notes why a linked library registered nothing, for no_such_op to pass on.
void note_failed_library(std::string reason);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
