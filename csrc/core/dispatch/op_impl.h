// An op as the library holds it.
#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "core/dispatch/kernel.h"
#include "fastdispatch/op.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// A bit for each Value::Kind.
using KindMask = std::uint16_t;

/// What a boxed call needs to know about a parameter or a return.
struct BoxedSlot {
  KindMask as_is;  // the kinds that fit with no further look
  bool has_keys;
  bool takes_keyed_tensor;  // both of those, for a Tensor
};

class FASTDISPATCH_API OpImpl final : public OpHeader {
 public:
  /// Throws SchemaError unless the schema can define an op.
  OpImpl(Schema parsed, TagSet tags, Origin origin);
  ~OpImpl() override;

  /// The handle that kernels get. It holds no count.
  const Op& handle() const noexcept { return handle_; }
  std::string_view name_space() const noexcept { return {name.data(), name.find("::")}; }

  const Schema schema;
  const std::string name;
  const TagSet tags;
  const Origin origin;
  const std::string signature;  // see signature.h
  const std::vector<BoxedSlot> argument_slots;
  const std::vector<BoxedSlot> return_slots;

  std::atomic<void*> python{nullptr};  // its Python object, once there is one
  const OpImpl* older_permanent = nullptr;

  // Guarded by the registry's lock.
  Kernels kernels;
  std::forward_list<Shortcut> kept_shortcuts;
  Word gates_ever = 0;  // that its shortcuts test; it only grows, which bounds kept_shortcuts
  bool is_removed = false;

 private:
  union {
    Op handle_;
  };
};

using OpPtr = CountedPtr<OpImpl>;

inline OpImpl& impl_of(const Op& op) noexcept { return *static_cast<OpImpl*>(Access::inside(op)); }

/// Whether dispatch inspects arguments of this type.
FASTDISPATCH_API bool has_keys(const Type& type) noexcept;

/// Whether one value may stand for a whole list of this type. Not if its items are lists too: their
/// sizes would multiply.
inline bool repeats_one_value(const Type& list) noexcept {
  const Type* item = list.element.get();
  while (item->kind == Type::Kind::Optional) item = item->element.get();
  return list.fixed_size != 0 && item->kind != Type::Kind::List;
}

/// A signature's code as C++.
std::string describe_signature(std::string_view code);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
