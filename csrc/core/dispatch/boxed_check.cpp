#include "core/dispatch/boxed_check.h"

#include <algorithm>
#include <optional>

#include "core/base/text.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

using Kind = Value::Kind;

template <class... Kinds>
constexpr KindMask mask_of(Kinds... kinds) noexcept {
  return static_cast<KindMask>(((1U << static_cast<unsigned>(kinds)) | ...));
}

bool fits(const Value& value, const Type& type) {
  if (is_in(as_is(type), value)) return true;
  switch (type.kind) {
    case Type::Kind::Optional: return fits(value, *type.element);
    case Type::Kind::List:
      return value.kind() == Kind::List &&
             std::all_of(value.list().begin(), value.list().end(),
                         [&](const Value& item) { return fits(item, *type.element); });
    case Type::Kind::SymBool:
    case Type::Kind::SymInt: return value.kind() == Kind::Object && object_of(value).is_symbolic();
    default: return false;
  }
}

std::optional<Value> convert(const Value& value, const Type& type);

std::optional<Value> convert_list(const Value& value, const Type& type) {
  std::vector<Value> items;
  if (value.kind() != Kind::List) {
    if (!repeats_one_value(type)) return {};
    const std::optional<Value> item = convert(value, *type.element);
    if (!item) return {};
    items.assign(static_cast<std::size_t>(type.fixed_size), *item);
    return Value(std::move(items));
  }
  for (const Value& each : value.list()) {
    std::optional<Value> item = convert(each, *type.element);
    if (!item) return {};
    items.push_back(std::move(*item));
  }
  return Value(std::move(items));
}

std::optional<Value> convert(const Value& value, const Type& type) {
  if (fits(value, type)) return value;
  const bool is_integer = is_in(mask_of(Kind::Bool, Kind::Int), value);
  switch (type.kind) {
    case Type::Kind::Optional: return convert(value, *type.element);
    case Type::Kind::List: return convert_list(value, type);
    case Type::Kind::Int:
    case Type::Kind::SymInt:
      if (is_integer) return Value(value.to<std::int64_t>());
      return {};
    case Type::Kind::Float:
      if (is_integer) return Value(value.to<double>());
      return {};
    case Type::Kind::Complex:
      if (is_integer || value.kind() == Kind::Float) return Value(value.to<std::complex<double>>());
      return {};
    default: return {};
  }
}

/// Makes each value fit, or throws `complain(index)` before it has changed any.
template <class Complain>
void conform(Stack& stack, const std::vector<Argument>& expected, const Complain& complain) {
  std::vector<std::pair<std::size_t, Value>> converted;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (fits(stack[i], expected[i].type)) continue;
    std::optional<Value> value = convert(stack[i], expected[i].type);
    if (!value) {
      throw TypeError(concat(complain(i), " must be ", to_string(expected[i].type), ", not ",
                             type_name(stack[i])));
    }
    converted.emplace_back(i, std::move(*value));
  }
  for (auto& [index, value] : converted) stack[index] = std::move(value);
}

}  // namespace

KindMask as_is(const Type& type) noexcept {
  switch (type.kind) {
    case Type::Kind::Tensor: return mask_of(Kind::Tensor);
    case Type::Kind::Bool:
    case Type::Kind::SymBool: return mask_of(Kind::Bool);
    case Type::Kind::Int:
    case Type::Kind::SymInt: return mask_of(Kind::Int);
    case Type::Kind::Float: return mask_of(Kind::Float);
    case Type::Kind::Complex: return mask_of(Kind::Complex);
    case Type::Kind::Scalar: return mask_of(Kind::Bool, Kind::Int, Kind::Float, Kind::Complex);
    case Type::Kind::Str: return mask_of(Kind::String);
    case Type::Kind::Optional: return mask_of(Kind::None) | as_is(*type.element);
    case Type::Kind::List: return 0;
    default: return UINT16_MAX;
  }
}

Word keys_in_value(const Value& value) noexcept {
  if (value.is_tensor()) return impl_of(value.tensor())->keys;
  Word keys = 0;
  if (value.kind() == Kind::List) {
    for (const Value& item : value.list()) keys = merge(keys, keys_in_value(item));
  }
  return keys;
}

Word conform_arguments(const OpImpl& op, Stack& stack) {
  const std::vector<Argument>& expected = op.schema.arguments;
  if (stack.size() > expected.size()) {
    throw TypeError(concat(op.name, "() takes ", count_of(expected.size(), "argument"),
                           ", but the stack holds ", stack.size()));
  }
  for (std::size_t i = stack.size(); i < expected.size(); ++i) {
    if (!expected[i].default_value)
      throw TypeError(concat(op.name, "() is missing the argument '", expected[i].name, "'"));
  }
  conform(stack, expected,
          [&](std::size_t i) { return concat(op.name, "(): argument '", expected[i].name, "'"); });
  Word keys = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (i == stack.size()) stack.push(expected[i].default_value);
    if (op.argument_slots[i].has_keys) keys = merge(keys, keys_in_value(stack[i]));
  }
  return keys;
}

void check_declined(const OpImpl& op, const Stack& stack, const Kernel& kernel) {
  const std::vector<Argument>& expected = op.schema.arguments;
  if (std::equal(stack.begin(), stack.end(), expected.begin(), expected.end(),
                 [](const Value& value, const Argument& each) { return fits(value, each.type); }))
    return;
  throw TypeError(concat(op.name, ": ", describe_slot(kernel), " from ", to_string(kernel.origin),
                         " declined, but did not leave the arguments on the stack"));
}

void conform_results(const OpImpl& op, Stack& stack, const Kernel& kernel) {
  const std::vector<Argument>& expected = op.schema.returns;
  if (stack.size() != expected.size()) {
    throw TypeError(concat(op.name, " returns ", count_of(expected.size(), "value"), ", but ",
                           describe_slot(kernel), " left ", stack.size(), " on the stack"));
  }
  conform(stack, expected, [&](std::size_t i) {
    return concat(op.name, ": result ", i, " of ", describe_slot(kernel));
  });
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
