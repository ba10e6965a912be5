#include "fastdispatch/stack.h"

#include <cstring>
#include <stdexcept>

#include "core/base/text.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {
namespace {

/// Moves values by their bytes, so that a borrowed one stays borrowed.
void relocate(const Value* first, std::size_t count, Value* to) noexcept {
  std::memcpy(static_cast<void*>(to), static_cast<const void*>(first), count * sizeof(Value));
}

}  // namespace

void Stack::take(Stack& other) noexcept {
  // The new stack may outlive the call that lent it a tensor, and a move makes a value its own.
  if (other.begin_ == other.inline_) {
    for (Value& value : other) new (end_++) Value(std::move(value));
    other.clear();
    return;
  }
  for (Value& value : other) value = Value(std::move(value));
  begin_ = std::exchange(other.begin_, other.inline_);
  end_ = std::exchange(other.end_, other.inline_);
  limit_ = std::exchange(other.limit_, other.inline_ + kInlineValues);
}

void Stack::grow() {
  const std::size_t count = size();
  auto* const larger = static_cast<Value*>(::operator new(2 * count * sizeof(Value)));
  relocate(begin_, count, larger);
  if (begin_ != inline_) ::operator delete(begin_);
  begin_ = larger;
  end_ = larger + count;
  limit_ = larger + 2 * count;
}

void Stack::grow_and_push(Value&& value) {
  grow();
  new (end_++) Value(std::move(value));
}

void Stack::throw_out_of_range(std::size_t index) const {
  throw std::out_of_range(detail::concat("the stack holds ", detail::count_of(size(), "value"),
                                         ", so none at ", index));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
