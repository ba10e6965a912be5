// A call key as an object: one list of fields, from which both its hash and its equality come.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>

#include "python/runtime/ref.h"

namespace fastdispatch::python {

/// A key is a list of these. Its hash mixes the bits, and equal keys have equal bits and objects.
struct Field {
  std::uint64_t bits;
  PyObject* object;  // strong, or null; the bits are then its hash or its address
};

/// The fields of a key under construction. A call of a few arrays needs no heap.
class FieldList {
 public:
  FieldList() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the buffer
  FieldList(const FieldList&) = delete;
  FieldList& operator=(const FieldList&) = delete;
  ~FieldList() {
    for (const Field& field : std::span(first_, end_)) Ref::steal(field.object);
  }

  FASTDISPATCH_INLINE void add(std::uint64_t bits, PyObject* object = nullptr) {
    if (end_ == limit_) [[unlikely]]
      grow();
    *end_++ = {bits, Py_XNewRef(object)};
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15U;
    hash_ = (std::rotl(hash_, 29) ^ bits) * kGoldenRatio;
  }

  /// Holding the object stops another from taking its address.
  void add_identity(PyObject* object) { add(reinterpret_cast<std::uintptr_t>(object), object); }

  void add_class(PyTypeObject* type) {
    const bool may_die = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0;
    add(reinterpret_cast<std::uintptr_t>(type), may_die ? as_object(type) : nullptr);
  }

  void add_float(double value) { add(std::bit_cast<std::uint64_t>(value)); }

  /// Hands the fields over to a new key. The first must hold the op.
  Ref into_key();

 private:
  static constexpr std::size_t kInline = 64;
  static constexpr Py_ssize_t kMost = Py_ssize_t{1} << 22U;

  Py_ssize_t size() const noexcept { return end_ - first_; }
  void grow();

  Field inline_[kInline];
  std::unique_ptr<Field[]> heap_;
  Field* first_ = inline_;
  Field* end_ = inline_;
  Field* limit_ = inline_ + kInline;
  std::uint64_t hash_ = 0;
};

}  // namespace fastdispatch::python
