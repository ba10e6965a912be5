#include "core/base/text.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

constexpr std::size_t kMaxNameBytes = 255;

bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string count_of(std::size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kMaxShown = 120;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string shown = "'";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool continues_a_character = (byte & 0xc0U) == 0x80U;
    if (shown.size() > kMaxShown && !continues_a_character) return shown + "...'";
    shown += is_control(c) ? std::string{'\\', 'x', kHex[byte / 16], kHex[byte % 16]}
                           : std::string(1, c);
  }
  return shown + "'";
}

std::string suggest(std::string_view wrong, const std::vector<std::string_view>& names) {
  constexpr std::size_t kMaxEdits = 2;
  constexpr std::size_t kMaxSuggestions = 3;
  if (wrong.size() > kMaxNameBytes) return "";
  std::vector<std::pair<std::size_t, std::string_view>> close;
  for (const std::string_view name : names) {
    const bool is_part = wrong.size() > kMaxEdits && name.find(wrong) != std::string_view::npos;
    const std::size_t edits = edit_distance(wrong, name);
    if (edits <= kMaxEdits || is_part) close.emplace_back(edits, name);
  }
  std::sort(close.begin(), close.end());
  close.resize(std::min(close.size(), kMaxSuggestions));
  std::vector<std::string> shown;
  shown.reserve(close.size());
  for (const auto& entry : close) shown.push_back(in_quotes(entry.second));
  return shown.empty() ? "" : concat(" Did you mean ", join(shown, " or "), "?");
}

void check_name(std::string_view name, std::string_view kind) {
  const auto is_forbidden = [](char c) { return is_control(c) || c == ' ' || c == ','; };
  if (name.empty() || name.size() > kMaxNameBytes ||
      std::any_of(name.begin(), name.end(), is_forbidden)) {
    throw ValueError(concat(in_quotes(name), " cannot name a ", kind, ": a name has 1 to ",
                            kMaxNameBytes, " bytes and no space, comma or control character"));
  }
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
