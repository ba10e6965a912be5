#include "fastdispatch/value.h"

#include <algorithm>

#include "core/base/text.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

Value concrete(const Value& value) {
  return value.kind() == Value::Kind::Object ? object_of(value).concrete() : value;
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

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
