// The canonical text of a schema. It follows PyTorch's printer wherever that text reads back.
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <string>
#include <vector>

#include "core/schema/schema_numbers.h"
#include "core/schema/schema_parser.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {
namespace detail {
namespace {

using Kind = Type::Kind;

template <class Item, class Print>
std::string join(const std::vector<Item>& items, std::string_view separator, Print print) {
  std::string text;
  for (const Item& item : items) {
    if (&item != items.data()) text += separator;
    text += print(item);
  }
  return text;
}

std::string_view name_of(const Type& type) {
  if (!type.spelling_.name.empty()) return type.spelling_.name;
  switch (type.kind) {
    case Kind::Tensor: return "Tensor";
    case Kind::Bool: return "bool";
    case Kind::Int: return "int";
    case Kind::Float: return "float";
    case Kind::Complex: return "complex";
    case Kind::Scalar: return "Scalar";
    case Kind::Str: return "str";
    case Kind::SymBool: return "SymBool";
    case Kind::SymInt: return "SymInt";
    default: return "Any";
  }
}

std::string type_text(const Type& type, bool with_marks) {
  std::string text;
  if (type.element) {
    text = type_text(*type.element, with_marks);
    if (type.kind == Kind::Optional) {
      text += '?';
    } else {
      text += type.fixed_size > 0 ? '[' + std::to_string(type.fixed_size) + ']' : "[]";
    }
  } else {
    const bool tuple = type.spelling_.name == kTupleName;
    if (!tuple) text = name_of(type);
    if (tuple || !type.spelling_.parameters.empty()) {
      const auto print = [&](const Type& inner) { return type_text(inner, with_marks); };
      text += '(' + join(type.spelling_.parameters, ", ", print) + ')';
    }
  }
  if (with_marks) text += type.spelling_.alias_mark;
  return text;
}

bool is_whole(double value) { return std::abs(value) < 0x1p63 && value == std::trunc(value); }

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const std::string sign = std::signbit(value) ? "-" : "";
  if (std::isinf(value)) return sign + "inf";
  if (is_whole(size)) return sign + std::to_string(static_cast<std::int64_t>(size)) + '.';
  return sign + double_to_decimal(size);
}

std::string complex_text(std::complex<double> value) {
  const std::string imaginary = float_text(value.imag());
  return float_text(value.real()) + (imaginary.starts_with('-') ? "" : "+") + imaginary + 'j';
}

std::string string_text(std::string_view value) {
  std::string text = "\"";
  while (!value.empty()) {
    const CodePoint c = decode_utf8(value);
    if (const auto index = kEscapedCharacters.find(value[0]); index != std::string_view::npos) {
      text += '\\';
      text += kEscapeLetters[index];
    } else if (c.size == 0 || c.value < ' ' || c.value == 0x7F) {
      const unsigned byte = static_cast<unsigned char>(value[0]);
      text += '\\';
      for (const unsigned shift : {6U, 3U, 0U})
        text += static_cast<char>('0' + ((byte >> shift) & 7U));
    } else {
      text += value.substr(0, c.size);
    }
    value.remove_prefix(std::max<std::size_t>(c.size, 1));
  }
  return text + '"';
}

std::string value_text(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None: return "None";
    case Value::Kind::Bool: return value.to<bool>() ? "True" : "False";
    case Value::Kind::Int: return std::to_string(value.to<std::int64_t>());
    case Value::Kind::Float: return float_text(value.to<double>());
    case Value::Kind::Complex: return complex_text(value.to<std::complex<double>>());
    case Value::Kind::String: return string_text(value.string());
    case Value::Kind::List: return '[' + join(value.list(), ", ", value_text) + ']';
    default: return "...";
  }
}

/// Whether PyTorch would print this list as one integer, and that would read back as the list.
bool prints_as_one_integer(const std::vector<Value>& items, const Type& type) {
  const Type& list = without_optional(type);
  if (items.empty() || !list.element || items.size() != static_cast<std::size_t>(list.fixed_size)) {
    return false;
  }
  const Kind element = list.element->kind;
  const bool shortens = type.kind == Kind::Optional
                            ? element == Kind::Int || element == Kind::SymInt
                            : element == Kind::Int && items.size() > 1;
  return shortens && std::all_of(items.begin(), items.end(), [&](const Value& item) {
           return item.kind() == Value::Kind::Int &&
                  item.to<std::int64_t>() == items[0].to<std::int64_t>();
         });
}

/// A long run of one value prints as that value. Written out, it could pass the limit on a schema's
/// length, and then would not read back.
bool is_long_run(const std::vector<Value>& items, const Type& type) {
  constexpr std::size_t kMostBytesWrittenOut = 64;
  if (items.size() < 2 ||
      items.size() != static_cast<std::size_t>(without_optional(type).fixed_size))
    return false;
  if (items[0].kind() == Value::Kind::List || (items[0].is_none() && type.kind == Kind::Optional))
    return false;
  const std::string first = value_text(items[0]);
  return first.size() * items.size() > kMostBytesWrittenOut &&
         std::all_of(items.begin(), items.end(),
                     [&](const Value& item) { return value_text(item) == first; });
}

std::string default_text(const Value& value, const Argument& argument) {
  if (value.kind() == Value::Kind::List && (prints_as_one_integer(value.list(), argument.type) ||
                                            is_long_run(value.list(), argument.type))) {
    return value_text(value.list()[0]);
  }
  if (argument.type.spelling_.has_whole_default && argument.type.kind == Kind::Optional &&
      value.kind() == Value::Kind::Float && is_whole(value.to<double>())) {
    return std::to_string(static_cast<std::int64_t>(value.to<double>()));
  }
  return value_text(value);
}

std::string argument_text(const Argument& argument) {
  std::string text = type_text(argument.type, true);
  if (!argument.name.empty()) text += ' ' + argument.name;
  if (argument.default_value) text += '=' + default_text(*argument.default_value, argument);
  return text;
}

std::string list_text(const std::vector<Argument>& arguments, bool variadic) {
  bool starred = false;
  std::string text = join(arguments, ", ", [&](const Argument& argument) {
    const bool star = argument.kwarg_only && !starred;
    starred = starred || star;
    return (star ? "*, " : "") + argument_text(argument);
  });
  if (variadic) text += arguments.empty() ? "..." : ", ...";
  return text;
}

}  // namespace
}  // namespace detail

std::string to_string(const Type& type) { return detail::type_text(type, false); }

std::string to_string(const Argument& argument) { return detail::argument_text(argument); }

std::string to_string(const Schema& schema) {
  std::string text = schema.name;
  if (!schema.overload.empty()) text += '.' + schema.overload;
  text += '(' + detail::list_text(schema.arguments, schema.variadic_arguments) + ") -> ";
  const std::string returns = detail::list_text(schema.returns, schema.variadic_returns);
  // A lone tuple keeps its parentheses, or it would read back as several returns.
  const bool lone = schema.returns.size() + (schema.variadic_returns ? 1U : 0U) == 1;
  return text + (lone && !returns.starts_with('(') ? returns : '(' + returns + ')');
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
