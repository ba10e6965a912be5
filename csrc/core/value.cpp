#include "fastdispatch/value.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"
#include "fastdispatch/errors.h"
#include "fastdispatch/stack.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {
namespace detail {
namespace {

Value concrete(const Value& value) {
  return value.kind() == Value::Kind::Object ? object_of(value).concrete() : value;
}

/// Moves values by their bytes, so that a borrowed one stays borrowed.
void relocate(const Value* first, std::size_t count, Value* to) noexcept {
  std::memcpy(static_cast<void*>(to), static_cast<const void*>(first), count * sizeof(Value));
}

}  // namespace

std::string type_name(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None: return "None";
    case Value::Kind::Bool: return "bool";
    case Value::Kind::Int: return "int";
    case Value::Kind::Float: return "float";
    case Value::Kind::Complex: return "complex";
    case Value::Kind::String: return "str";
    case Value::Kind::Tensor: return impl_of(value.tensor())->type_name();
    case Value::Kind::Object: return object_of(value).type_name();
    case Value::Kind::List: break;
  }
  std::vector<std::string> items;
  for (const Value& item : value.list()) {
    std::string name = type_name(item);
    if (std::find(items.begin(), items.end(), name) == items.end())
      items.push_back(std::move(name));
  }
  return items.empty() ? "an empty list" : concat("a list of ", join(items, " and "));
}

void throw_wrong_kind(const Value& value, const char* wanted) {
  throw TypeError(concat("the value holds ", type_name(value), ", not ", wanted));
}

void throw_integer_too_large() {
  throw std::overflow_error("a Value holds signed 64-bit integers, and this one is larger");
}

std::int64_t to_int_slow(const Value& value) {
  const Value plain = concrete(value);
  if (plain.kind() == Value::Kind::Bool) return plain.to<bool>() ? 1 : 0;
  if (plain.kind() != Value::Kind::Int) throw_wrong_kind(value, "int");
  return plain.to<std::int64_t>();
}

bool to_bool_slow(const Value& value) {
  const Value plain = concrete(value);
  if (plain.kind() != Value::Kind::Bool) throw_wrong_kind(value, "bool");
  return plain.to<bool>();
}

}  // namespace detail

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
  detail::relocate(begin_, count, larger);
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
