#include "core/registry/registration_checks.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/keys/keys.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

bool can_take_over(const OpImpl& op, const OpImpl& old, const Kernel& kernel) {
  const auto same = [](const Argument& a, const Argument& b) {
    return a.name == b.name && a.kwarg_only == b.kwarg_only &&
           to_string(a.type) == to_string(b.type);
  };
  return kernel.role != Kernel::Role::Body &&
         std::equal(op.schema.arguments.begin(), op.schema.arguments.end(),
                    old.schema.arguments.begin(), old.schema.arguments.end(), same) &&
         entry_for(kernel, op.signature) != nullptr;
}

void check_slot(const Kernel& kernel) {
  const bool is_layer = (kernel.key & kLayerMask) != 0;
  if ((kernel.backend & kLayerMask) != 0) {
    throw RegistrationError(concat(kernel.target, ": backend= takes a backend, but ",
                                   in_quotes(info_of(kernel.backend).name), " is a layer"));
  }
  if (kernel.backend != 0 && !is_layer)
    throw RegistrationError(concat(kernel.target, ": backend= is only for a layer's kernel"));
  if (kernel.role == Kernel::Role::Fallback && kernel.target.empty() && !is_layer) {
    throw RegistrationError(concat("a fallback for the backend ",
                                   in_quotes(info_of(kernel.key).name),
                                   " needs a namespace: only a layer's can serve every op"));
  }
  if (kernel.role == Kernel::Role::Fallback &&
      kernel.target.find_first_of(":. ") != std::string::npos) {
    throw RegistrationError(concat(in_quotes(kernel.target), " is not a namespace: give only ",
                                   "the part of an op's name before '::'"));
  }
}

void check_fit(const OpImpl& op, const Kernel& kernel) {
  if (op.is_removed)
    throw RegistrationError(concat(op.name, " was removed, and takes no more kernels"));
  if (entry_for(kernel, op.signature) != nullptr) return;
  const Entry& given =
      kernel.entries.plain.boxed != nullptr ? kernel.entries.plain : kernel.entries.declining;
  throw RegistrationError(concat(describe_slot(kernel), " from ", to_string(kernel.origin), " is ",
                                 describe_signature(given.signature), ", but ",
                                 to_string(op.schema), " needs ",
                                 describe_signature(op.signature)));
}

void check_owner(const History& history, const Kernel& kernel) {
  const std::shared_ptr<Kernel> held = history.newest(kernel.key, kernel.backend);
  if (!held || kernel.may_override || held->origin.module == kernel.origin.module) return;
  throw RegistrationError(concat(
      describe_slot(kernel), kernel.role == Kernel::Role::Fallback ? "" : " of " + kernel.target,
      " belongs to ", to_string(held->origin), ", so ", to_string(kernel.origin),
      " cannot register another. Pass override=True to put one on top."));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
