// Parses default values, and converts each to its parameter's type.
#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "core/schema/schema_numbers.h"
#include "core/schema/schema_parser.h"
#include "core/values/conversion.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

using Kind = Type::Kind;

// PyTorch's numbers for at::Reduction, ScalarType, Layout and MemoryFormat.
constexpr auto kNamedDefaults =
    std::to_array<std::pair<std::string_view, std::int64_t>>({{"Mean", 1},
                                                              {"long", 4},
                                                              {"float", 6},
                                                              {"complex", 9},
                                                              {"strided", 0},
                                                              {"contiguous_format", 0}});

// The names that only a ScalarType takes. Each place in the list is PyTorch's number for the dtype.
// clang-format off
constexpr auto kDtypeNames = std::to_array<std::string_view>({
    "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32",
    "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2",
    "quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2", "float8_e4m3fn",
    "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64", "uint1", "uint2", "uint3",
    "uint4", "uint5", "uint6", "uint7", "int1", "int2", "int3", "int4", "int5", "int6", "int7",
    "float8_e8m0fnu", "float4_e2m1fn_x2"});
constexpr auto kDtypeAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"short", "int16"}, {"int", "int32"}, {"half", "float16"}, {"double", "float64"},
    {"chalf", "complex32"}, {"cfloat", "complex64"}, {"cdouble", "complex128"}, {"bit", "uint1"}});
// clang-format on

std::optional<std::int64_t> dtype_number(std::string_view word) {
  for (const auto& [alias, name] : kDtypeAliases) {
    if (alias == word) word = name;
  }
  const auto number = std::ranges::find(kDtypeNames, word) - kDtypeNames.begin();
  return number != std::ssize(kDtypeNames) ? std::optional<std::int64_t>(number) : std::nullopt;
}

constexpr std::string_view kValueHint =
    "A default is None, True, False, a number, a \"string\" or a [list].";

bool takes_anything(const Type& type) {
  return type.kind == Kind::Tensor || type.kind == Kind::Opaque;
}

/// `value`, which is not a list, as `type` holds it, or nothing if it does not fit.
std::optional<Value> convert_single(const Value& value, const Type& type) {
  const Type& plain = without_optional(type);
  if (takes_anything(plain) || (value.is_none() && type.kind == Kind::Optional)) return value;
  return plain.kind != Kind::List ? convert(value, plain) : std::nullopt;
}

FASTDISPATCH_COLD std::string hint_for_misfit(Value::Kind given, const Type& type) {
  if (given == Value::Kind::None) return "Add ? to the type to make it optional.";
  switch (without_optional(type).kind) {
    case Kind::Bool:
    case Kind::SymBool: return "Write True or False.";
    case Kind::Int:
    case Kind::SymInt: return "Write a whole number, or change the type.";
    case Kind::Str: return "Put the text in quotes.";
    case Kind::List: return "Write a list in brackets. One value can fill only a T[N].";
    default: return "Write a number, or change the type.";
  }
}

std::size_t skip_digits(std::string_view text, std::size_t index, bool is_hex) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F'); };
  while (index < text.size() && (is_digit(text[index]) || (is_hex && is_letter(text[index]))))
    ++index;
  return index;
}

/// The length of the number that starts `text`, after any sign and 0x, or 0.
std::size_t number_length(std::string_view text, bool is_hex) {
  if (!is_hex && (text.starts_with("inf") || text.starts_with("nan"))) return 3;
  std::size_t end = skip_digits(text, 0, is_hex);
  if (text.substr(end).starts_with('.')) end = skip_digits(text, end + 1, is_hex);
  if (end == 0 || text.substr(0, end) == ".") return 0;
  const auto is_exponent = [&](char c) {
    return is_hex ? c == 'p' || c == 'P' : c == 'e' || c == 'E';
  };
  if (end + 1 < text.size() && is_exponent(text[end])) {
    const std::size_t digits = text[end + 1] == '+' || text[end + 1] == '-' ? end + 2 : end + 1;
    if (const std::size_t last = skip_digits(text, digits, false); last > digits) return last;
  }
  return end;
}

class DefaultParser {
 public:
  DefaultParser(SchemaScanner& in, Argument& argument) : in_(in), argument_(argument) {}

  Value parse(const Type& type, int depth) {
    if (in_.peek() == '[') return parse_list(type, depth);
    const std::size_t start = in_.position();
    const Type& plain = without_optional(type);
    const Type& item = plain.kind == Kind::List ? *plain.element : plain;
    const Value value = parse_single(without_optional(item));
    if (depth == 0) argument_.type.spelling_.has_whole_default = value.kind() == Value::Kind::Int;
    if (auto converted = convert_single(value, type)) return std::move(*converted);
    // Only the outermost list repeats a value, so a short text cannot ask for much memory.
    if (depth == 0 && plain.fixed_size > 0) {
      if (const auto converted = convert_single(value, item)) {
        return std::vector<Value>(static_cast<std::size_t>(plain.fixed_size), *converted);
      }
    }
    fail_misfit(start, value.kind(), type);
  }

 private:
  struct Number {
    std::size_t position = 0;
    std::string_view digits;
    bool negative = false;
    bool imaginary = false;
    bool is_hex = false;
  };

  [[noreturn]] FASTDISPATCH_COLD void fail_misfit(std::size_t position, Value::Kind given,
                                                  const Type& type) const {
    in_.fail(position,
             "the default of " + quote_briefly(argument_.name) + " does not fit its type " +
                 quote_briefly(to_string(argument_.type)),
             hint_for_misfit(given, type));
  }

  Value parse_list(const Type& type, int depth) {
    const Type& plain = without_optional(type);
    if (plain.kind != Kind::List && !takes_anything(plain)) {
      fail_misfit(in_.position(), Value::Kind::List, type);
    }
    if (depth == kMaxSchemaDepth) {
      in_.fail(in_.position(), "the default is nested deeper than the limit of 32",
               "Use None as the default, and build the value in the kernel.");
    }
    in_.advance(1);
    std::vector<Value> items;
    while (!in_.accept(']')) {
      items.push_back(parse(plain.kind == Kind::List ? *plain.element : plain, depth + 1));
      if (!in_.accept(',') && in_.peek() != ']') {
        in_.fail_expected("',' or ']'", "Write a list as [1, 2].");
      }
    }
    return {std::move(items)};
  }

  Value parse_single(const Type& type) {
    if (in_.peek() == '"' || in_.peek() == '\'') return parse_string();
    const std::string_view word = in_.peek_name();
    if (word.empty() || word == "inf" || word == "nan" || word == "infj" || word == "nanj") {
      return parse_number(type);
    }
    Value value = value_of_word(word, type);
    in_.advance(word.size());
    return value;
  }

  Value value_of_word(std::string_view word, const Type& type) const {
    if (word == "None") return {};
    if (word == "True" || word == "true") return true;
    if (word == "False" || word == "false") return false;
    if (type.kind == Kind::Int || type.kind == Kind::SymInt || type.kind == Kind::Opaque) {
      for (const auto& [name, number] : kNamedDefaults) {
        if (name == word) return number;
      }
    }
    if (type.spelling_.name == "ScalarType") {
      if (const auto number = dtype_number(word)) return *number;
    }
    in_.fail_expected("a default value", kValueHint);
  }

  Value parse_number(const Type& type) {
    const Number first = scan_number();
    if (first.imaginary) return std::complex<double>(0, to_double(first));
    if ((in_.peek() == '+' || in_.peek() == '-') && !in_.rest().starts_with("->")) {
      const Number second = scan_number();
      if (!second.imaginary) {
        in_.fail(second.position, "a default cannot be a sum",
                 "Write one number. A complex one looks like 1+2j.");
      }
      return std::complex<double>(to_double(first), to_double(second));
    }
    if (skip_digits(first.digits, 0, first.is_hex) < first.digits.size()) return to_double(first);
    if (const auto integer = to_integer(first)) return *integer;
    if (type.kind == Kind::Float || type.kind == Kind::Complex) return to_double(first);
    in_.fail(first.position, "the integer does not fit in 64 bits",
             "Integers run from -9223372036854775808 to 9223372036854775807.");
  }

  Number scan_number() {
    Number number;
    number.position = in_.position();
    number.negative = in_.accept('-');
    if (!number.negative) in_.accept('+');
    const std::string_view ahead = in_.rest();
    number.is_hex = ahead.size() > 1 && ahead[0] == '0' && (ahead[1] == 'x' || ahead[1] == 'X');
    const std::string_view bare = ahead.substr(number.is_hex ? 2 : 0);
    number.digits = bare.substr(0, number_length(bare, number.is_hex));
    if (number.digits.empty()) in_.fail_expected("a default value", kValueHint);
    number.imaginary = bare.substr(number.digits.size()).starts_with('j');
    const std::size_t size =
        ahead.size() - bare.size() + number.digits.size() + (number.imaginary ? 1U : 0U);
    in_.advance(size);
    const bool touching = in_.rest().size() == ahead.size() - size;
    if (touching && (in_.peek() == '.' || !in_.peek_name().empty())) {
      in_.fail(number.position, "the number is malformed",
               "Write a number such as 1000, 0xFF, 0.5 or 1e-5, with no suffix.");
    }
    return number;
  }

  static std::optional<std::int64_t> to_integer(const Number& number) {
    const char* first = number.digits.data();
    std::uint64_t size = 0;
    const int base = number.is_hex ? 16 : 10;
    if (std::from_chars(first, first + number.digits.size(), size, base).ec != std::errc()) {
      return std::nullopt;
    }
    constexpr std::uint64_t kLargest = std::numeric_limits<std::int64_t>::max();
    if (size > kLargest + (number.negative ? 1U : 0U)) return std::nullopt;
    return static_cast<std::int64_t>(number.negative ? 0 - size : size);
  }

  double to_double(const Number& number) const {
    std::optional<double> size;
    if (number.digits == "inf") {
      size = std::numeric_limits<double>::infinity();
    } else if (number.digits == "nan") {
      size = std::numeric_limits<double>::quiet_NaN();
    } else {
      size = digits_to_double(number.digits, number.is_hex);
    }
    if (!size) {
      in_.fail(number.position, "the number is out of a float's range", "Write inf, -inf or 0.");
    }
    return number.negative ? -*size : *size;
  }

  Value parse_string() {
    const std::string_view ahead = in_.rest();
    std::string text;
    std::size_t i = 1;
    while (i < ahead.size() && ahead[i] != ahead[0] && ahead[i] != '\n') {
      text += ahead[i] == '\\' ? parse_escape(i) : ahead[i++];
    }
    if (i == ahead.size() || ahead[i] == '\n') {
      in_.fail(in_.position(), "the string is not closed",
               "End it on the same line, with the quote that starts it.");
    }
    for (std::string_view unchecked = text; !unchecked.empty();) {
      const std::size_t size = decode_utf8(unchecked).size;
      if (size == 0) {
        in_.fail(in_.position(), "the string's escapes are not UTF-8",
                 "Write the characters themselves.");
      }
      unchecked.remove_prefix(size);
    }
    in_.advance(i + 1);
    return {std::move(text)};
  }

  /// Reads the escape `offset` bytes into the string that starts here, and moves `offset` past it.
  char parse_escape(std::size_t& offset) const {
    const std::string_view code = in_.rest().substr(offset + 1, 3);
    if (const auto index = kEscapeLetters.find_first_of(code.substr(0, 1));
        index != std::string_view::npos) {
      offset += 2;
      return kEscapedCharacters[index];
    }
    unsigned byte = 0;
    const char* end = std::from_chars(code.data(), code.data() + code.size(), byte, 8).ptr;
    if (end - code.data() != 3 || byte > 0xFF) {
      in_.fail(in_.position() + offset, "unknown escape in a string",
               R"(Write a backslash as \\. The others are \" \' \a \b \f \n \r \t \v and \ooo.)");
    }
    offset += 4;
    return static_cast<char>(byte);
  }

  SchemaScanner& in_;
  Argument& argument_;
};

}  // namespace

void parse_default(SchemaScanner& in, Argument& argument) {
  argument.default_value.emplace(DefaultParser(in, argument).parse(argument.type, 0));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
