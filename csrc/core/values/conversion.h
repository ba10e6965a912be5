// Which values a schema type takes, and what it makes of them. Python's objects and C++'s Values
// are both converted by this, so a call accepts the same in either language.
#pragma once

#include <cstdint>
#include <optional>

#include "fastdispatch/schema.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// What a value is, as far as the scalar types care. Each number widens to the ones after it.
enum class Sort : std::uint8_t { Bool, Int, Float, Complex, Str, SymBool, SymInt, Other };

/// What a scalar type makes of a value of that sort, or Other if it does not take one.
constexpr Sort converted_sort(Sort given, Type::Kind wanted) noexcept {
  const Sort plain = given == Sort::SymBool  ? Sort::Bool
                     : given == Sort::SymInt ? Sort::Int
                                             : given;
  const auto widened = [&](Sort number) {
    return plain <= number && given != Sort::SymBool ? number : Sort::Other;
  };
  switch (wanted) {
    case Type::Kind::Bool: return plain == Sort::Bool ? plain : Sort::Other;
    case Type::Kind::SymBool: return plain == Sort::Bool ? given : Sort::Other;
    case Type::Kind::Int: return widened(Sort::Int);
    case Type::Kind::SymInt: return given == Sort::SymInt ? given : widened(Sort::Int);
    case Type::Kind::Float: return widened(Sort::Float);
    case Type::Kind::Complex: return widened(Sort::Complex);
    case Type::Kind::Scalar: return plain <= Sort::Complex ? plain : Sort::Other;
    case Type::Kind::Str: return given == Sort::Str ? given : Sort::Other;
    default: return Sort::Other;
  }
}

/// Whether one value may stand for a whole list of this type. Not if its items are lists too: their
/// sizes would multiply.
inline bool repeats_one_value(const Type& list) noexcept {
  const Type* item = list.element.get();
  while (item->kind == Type::Kind::Optional) item = item->element.get();
  return list.fixed_size != 0 && item->kind != Type::Kind::List;
}

/// The value as a kernel gets it, or a false result if it does not fit. `language` reads and makes
/// the values of one language.
template <class Language, class Given>
typename Language::Converted convert(const Language& language, const Given& value,
                                     const Type& type) {
  const auto convert_item = [&](const Given& item) {
    return convert(language, item, *type.element);
  };
  switch (type.kind) {
    case Type::Kind::Tensor: return language.to_tensor(value);
    case Type::Kind::Opaque: return language.keep(value);
    case Type::Kind::Optional:
      return language.is_none(value) ? language.keep(value) : convert_item(value);
    case Type::Kind::List:
      if (language.is_list(value)) return language.map_items(value, convert_item);
      if (!repeats_one_value(type)) return {};
      return language.repeat(value, convert_item, static_cast<std::size_t>(type.fixed_size));
    default: return language.to_scalar(value, type.kind);
  }
}

Sort sort_of(Value::Kind kind) noexcept;
std::optional<Value> convert(const Value& value, const Type& type);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
