// Binds a call to an op's parameters.
#pragma once

#include <cstddef>
#include <memory>

#include "python/arguments/op_object.h"

namespace fastdispatch::python {

/// The arguments of a vectorcall.
struct Given {
  std::size_t positional() const noexcept {
    return static_cast<std::size_t>(PyVectorcall_NARGS(count_and_flag));
  }
  std::span<PyObject* const> names() const noexcept {
    return keywords != nullptr ? items_of(keywords) : std::span<PyObject* const>();
  }

  PyObject* const* values;
  std::size_t count_and_flag;
  PyObject* keywords;
};

/// Room for the arguments of a vectorcall, some of them owned. Up to 16 need no heap.
class ArgumentVector {
 public:
  FASTDISPATCH_INLINE explicit ArgumentVector(std::size_t size) {
    if (size > kInline) [[unlikely]] {
      heap_ = std::make_unique<PyObject*[]>(2 * size + 1);
      values_ = heap_.get() + 1;
      owned_ = values_ + size;
    }
    owned_end_ = owned_;
  }
  ArgumentVector(const ArgumentVector&) = delete;
  ArgumentVector& operator=(const ArgumentVector&) = delete;
  FASTDISPATCH_INLINE ~ArgumentVector() {
    while (owned_end_ != owned_) decref(*--owned_end_);
  }

  /// The place before the first is spare, as PY_VECTORCALL_ARGUMENTS_OFFSET promises.
  PyObject** data() const noexcept { return values_; }
  PyObject*& operator[](std::size_t index) const noexcept { return values_[index]; }

  /// At most once for each index.
  void own(std::size_t index, Ref value) noexcept {
    values_[index] = *owned_end_++ = value.release();
  }
  bool owns_any() const noexcept { return owned_end_ != owned_; }

 private:
  static constexpr std::size_t kInline = 16;

  PyObject* inline_[2 * kInline + 1];
  std::unique_ptr<PyObject*[]> heap_;
  PyObject** values_ = inline_ + 1;
  PyObject** owned_ = values_ + kInline;
  PyObject** owned_end_;
};

/// One object for each parameter, converted, with defaults filled in. That of *args is a tuple, and
/// that of **kwargs a dict.
class BoundArguments : public ArgumentVector {
 public:
  explicit BoundArguments(const OpObject& op) : ArgumentVector(op.parameters->count), op_(op) {}

  /// False if the call does not fit. It throws only what an argument's own code raises.
  bool try_bind(const Given& given) { return fill<true>(given); }

  /// Throws TypeError if the call does not fit.
  void bind(const Given& given) {
    if (!try_bind(given)) [[unlikely]]
      throw_misfit(given);
  }

  /// For after try_bind has failed.
  [[noreturn]] FASTDISPATCH_COLD void throw_misfit(const Given& given) const;

  /// As `bind`, but it looks at no value.
  void bind_unconverted(const Given& given) {
    if (!fill<false>(given)) throw_misfit(given);
  }

  /// Converts one value as `bind` would, or throws what it would.
  Ref convert_one(std::size_t index, PyObject* value);

  Word keys() const noexcept { return keys_; }

 private:
  enum class Misfit : std::uint8_t { TooMany, UnknownKeyword, Repeated, Missing, WrongType };

  template <bool kConverts>
  bool fill(const Given& given);
  bool place(const Given& given);
  void collect_extras(const Given& given);
  bool convert_at(std::size_t index);
  bool fail(Misfit misfit, std::size_t where) noexcept {
    misfit_ = misfit;
    where_ = where;
    return false;
  }

  const OpObject& op_;
  Word keys_ = 0;
  Misfit misfit_{};
  std::size_t where_ = 0;  // the index of a parameter, or of an unknown keyword
};

}  // namespace fastdispatch::python
