// An op as the library holds it.
#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "core/dispatch/history.h"
#include "fastdispatch/op.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// A bit for each Value::Kind.
using KindMask = std::uint16_t;

/// Lets a boxed call check a parameter or a return without reading its Type.
struct BoxedSlot {
  KindMask as_is;           // the kinds of value that fit it and need no conversion
  bool has_keys;            // whether the tensors in it give the call their keys
  bool takes_keyed_tensor;  // whether a Tensor both fits it and gives its keys, the commonest case
};

class FASTDISPATCH_API OpImpl final : public OpHeader {
 public:
  /// Throws SchemaError unless the schema can define an op.
  OpImpl(Schema parsed, TagSet tags, Origin origin);
  /// It is in registry.cpp, because the op has to leave the registry.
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

  std::atomic<void*> python{nullptr};       // its Python object, once there is one
  const OpImpl* older_permanent = nullptr;  // see Op::make_permanent

  // Guarded by the registry's lock.
  History kernels;
  std::forward_list<Shortcut> kept_shortcuts;
  // Every gate that it has had a step for. Shortcuts test these and not the table's own, so that
  // adding and removing a layer's kernel again and again needs no new shortcuts.
  Word gates_ever = 0;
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

/// A signature's code as C++.
std::string describe_signature(std::string_view code);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
