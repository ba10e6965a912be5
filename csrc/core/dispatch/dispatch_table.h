// Computes an op's table from the history of registrations.
#pragma once

#include <memory>
#include <vector>

#include "core/dispatch/history.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

class OpImpl;

/// Every Table is one of these.
struct OwnedTable : Table {
  std::vector<Step> step_storage;
  std::vector<const Step*> backend_storage;
  Kernels kernels;  // of its steps, in their order
  bool op_is_removed = false;
  OwnedTable* next_retired = nullptr;
};

inline const OwnedTable& owned(const Table& table) noexcept {
  return static_cast<const OwnedTable&>(table);
}

/// A step that is not linked into any chain.
FASTDISPATCH_API Step make_step(const Kernel& kernel, std::string_view signature);

/// Every kernel fits the op's signature.
std::unique_ptr<OwnedTable> build_table(const OpImpl& op, const History& of_namespace,
                                        const History& of_every_op);

/// A table in which every call finds nothing.
std::unique_ptr<OwnedTable> build_removed_table();

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
