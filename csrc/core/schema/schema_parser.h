// The parts of the schema parser.
#pragma once

#include <string_view>

#include "core/schema/schema_scanner.h"
#include "fastdispatch/schema.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// The Type::name of `(A, B)`, which is written with no name.
inline constexpr std::string_view kTupleName = "Tuple";

/// The escapes of one letter in a string, and the characters that they stand for.
inline constexpr std::string_view kEscapeLetters = "\\'\"abfnrtv";
inline constexpr std::string_view kEscapedCharacters = "\\'\"\a\b\f\n\r\t\v";

const Type& without_optional(const Type&&) = delete;
inline const Type& without_optional(const Type& type) {
  return type.kind == Type::Kind::Optional && type.element ? *type.element : type;
}

/// Reads a type into `argument`, with what its alias marks say.
void parse_type(SchemaScanner& in, Argument& argument);

/// Reads the value after `=` into `argument`, converted to the argument's type.
void parse_default(SchemaScanner& in, Argument& argument);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
