// Small helpers for names and messages.
#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

inline void append(std::string& text, std::string_view part) { text += part; }
template <std::integral Number>
void append(std::string& text, Number part) {
  text += std::to_string(part);
}

/// Joins strings and integers.
template <class... Parts>
FASTDISPATCH_COLD std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

FASTDISPATCH_API std::string join(const std::vector<std::string>& parts,
                                  std::string_view separator = ", ");

/// Such as "1 argument" or "2 arguments".
FASTDISPATCH_API std::string count_of(std::size_t count, std::string_view noun);

/// The text in quotes, cut short and with control characters escaped.
FASTDISPATCH_API std::string in_quotes(std::string_view text);

/// " Did you mean 'a' or 'b'?", or nothing if no name is close.
std::string suggest(std::string_view wrong, const std::vector<std::string_view>& names);

/// Throws ValueError unless `name` can name a key or a tag.
void check_name(std::string_view name, std::string_view kind);

struct NameHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view name) const noexcept {
    return std::hash<std::string_view>{}(name);
  }
};

/// Looks a string_view up without making a string.
template <class T>
using NameMap = std::unordered_map<std::string, T, NameHash, std::equal_to<>>;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
