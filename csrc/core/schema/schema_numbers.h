// Floats to and from text, whatever the process's locale.
#pragma once

#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

// libc++ has <charconv> for floats only in recent versions.
#ifndef __cpp_lib_to_chars
#include <cmath>
#include <locale>
#include <sstream>
#endif

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

/// The value of a well-formed number with no sign or 0x, or nothing if it is out of range.
inline std::optional<double> digits_to_double(std::string_view text, bool is_hex) {
  double value = 0;
#ifdef __cpp_lib_to_chars
  const auto format = is_hex ? std::chars_format::hex : std::chars_format::general;
  const bool ok =
      std::from_chars(text.data(), text.data() + text.size(), value, format).ec == std::errc();
#else
  std::istringstream stream{(is_hex ? "0x" : "") + std::string(text)};
  stream.imbue(std::locale::classic());
  const bool ok = stream >> value || std::fpclassify(value) == FP_SUBNORMAL;
#endif
  return ok ? std::optional(value) : std::nullopt;
}

/// As printf's "%.17g", which reads back as the same value.
inline std::string double_to_decimal(double value) {
  constexpr int kDigits = std::numeric_limits<double>::max_digits10;
#ifdef __cpp_lib_to_chars
  std::array<char, 32> buffer{};
  char* first = buffer.data();
  return {
      first,
      std::to_chars(first, first + buffer.size(), value, std::chars_format::general, kDigits).ptr};
#else
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(kDigits);
  stream << value;
  return stream.str();
#endif
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
