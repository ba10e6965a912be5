#include "core/schema/schema_scanner.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>
#include <vector>

#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::size_t kExcerptRadius = 40;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

bool within(char32_t c, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::any_of(ranges.begin(), ranges.end(),
                     [c](auto range) { return range.first <= c && c <= range.second; });
}

// clang-format off
bool is_space(char32_t c) {
  return within(c, {{'\t', '\r'}, {' ', ' '}, {0x85, 0x85}, {0xA0, 0xA0}, {0x1680, 0x1680},
                    {0x2000, 0x200B}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x2060},
                    {0x3000, 0x3000}, {0xFEFF, 0xFEFF}});
}

// The core has no Unicode tables. So every character beyond ASCII counts as a letter, except in the
// blocks that editors and input methods put into text: quotes, dashes, arrows, wide punctuation.
bool is_wide_letter(char32_t c) {
  return !is_space(c) &&
         !within(c, {{0x80, 0xA9}, {0xAB, 0xB4}, {0xB6, 0xB6}, {0xB8, 0xB9}, {0xBB, 0xBF},
                     {0xD7, 0xD7}, {0xF7, 0xF7}, {0x200E, 0x203E}, {0x2041, 0x2053},
                     {0x2055, 0x2070}, {0x2190, 0x2BFF}, {0x3001, 0x3004}, {0x3008, 0x3020},
                     {0xFF01, 0xFF0F}, {0xFF1A, 0xFF20}, {0xFF3B, 0xFF3E}, {0xFF5B, 0xFF64},
                     {0xFFF0, 0xFFFF}, {0x1F000, 0x1FAFF}});
}
// clang-format on

// Names are most of a schema, and a table settles each byte in one step.
constexpr auto kIsAsciiNameByte = [] {
  std::array<bool, 256> table{};
  for (char c = '0'; c <= 'z'; ++c)
    table[static_cast<unsigned char>(c)] =
        is_digit(c) || (c >= 'A' && c <= 'Z') || c == '_' || c >= 'a';
  return table;
}();

/// Up to `limit` characters of `text`, each safe to put in a message.
std::vector<std::string_view> printable_characters(std::string_view text, std::size_t limit) {
  std::vector<std::string_view> characters;
  while (!text.empty() && characters.size() < limit) {
    const CodePoint c = decode_utf8(text);
    if (c.size != 0 && is_space(c.value)) {
      characters.emplace_back(" ");
    } else if (within(c.value, {{0, 0x1F}, {0x7F, 0x9F}})) {
      characters.emplace_back("?");
    } else {
      characters.push_back(text.substr(0, c.size));
    }
    text.remove_prefix(std::max<std::size_t>(c.size, 1));
  }
  return characters;
}

/// The part of `line` around the character at `index`, with a caret below that character.
std::string excerpt(std::string_view line, std::size_t index) {
  const auto characters = printable_characters(line, index + kExcerptRadius + 1);
  const std::size_t first = index - std::min(index, kExcerptRadius);
  const std::size_t last = std::min(characters.size(), index + kExcerptRadius);
  std::string text = first > 0 ? "  ..." : "  ";
  const std::size_t indent = text.size() + index - first;
  for (std::size_t i = first; i < last; ++i) text += characters[i];
  if (last < characters.size()) text += "...";
  return text + '\n' + std::string(indent, ' ') + '^';
}

}  // namespace

CodePoint decode_utf8(std::string_view text) {
  if (text.empty()) return {};
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const std::size_t size = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < size) return {};
  char32_t value = lead & (0x7FU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if (!is_continuation(byte)) return {};
    value = (value << 6U) | (static_cast<unsigned char>(byte) & 0x3FU);
  }
  const bool overlong = (size == 3 && value < 0x800) || (size == 4 && value < 0x10000);
  if (overlong || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF)) return {};
  return {value, size};
}

std::string quote_briefly(std::string_view text) {
  auto characters = printable_characters(text, kExcerptRadius + 1);
  if (characters.size() > kExcerptRadius) characters.back() = "...";
  std::string quoted = "'";
  for (const std::string_view character : characters) quoted += character;
  return quoted + '\'';
}

SchemaScanner::SchemaScanner(std::string_view text) : text_(text) {
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  if (text_.size() > kMaxSchemaBytes) {
    std::size_t limit = kMaxSchemaBytes;
    while (limit > 0 && is_continuation(text_[limit])) --limit;
    fail(limit, "the text is longer than the limit of 64 KiB", "Pass one schema at a time.");
  }
  check_encoding();
  advance(0);
}

void SchemaScanner::check_encoding() const {
  // With no early exit this loop vectorises, and it settles nearly every schema.
  unsigned char high_bits = 0;
  for (const char c : text_) high_bits |= static_cast<unsigned char>(c | (c - 1));
  if (high_bits < 0x80) return;

  for (std::size_t i = 0; i < text_.size();) {
    const CodePoint c = decode_utf8(text_.substr(i));
    if (c.size == 0) {
      fail(i, "the text holds a lone surrogate or a byte that is not UTF-8",
           "Save and read the schema as UTF-8.");
    }
    if (c.value == 0) {
      fail(i, "the text holds a NUL character",
           "Remove it. If the schema comes from a UTF-16 file, save that as UTF-8.");
    }
    i += c.size;
  }
}

void SchemaScanner::skip_space() {
  while (!at_end()) {
    const std::string_view ahead = rest();
    if (ahead[0] == '#') {
      position_ += std::min(ahead.find_first_of("\r\n"), ahead.size());
    } else if (ahead.starts_with("\\\n") || ahead.starts_with("\\\r")) {
      position_ += 2;
    } else if (const CodePoint c = decode_utf8(ahead); is_space(c.value)) {
      position_ += c.size;
    } else {
      return;
    }
  }
}

std::string_view SchemaScanner::peek_name() const {
  if (is_digit(peek())) return {};
  const std::string_view ahead = rest();
  std::size_t size = 0;
  while (true) {
    while (size < ahead.size() && kIsAsciiNameByte[static_cast<unsigned char>(ahead[size])]) ++size;
    if (size == ahead.size() || static_cast<unsigned char>(ahead[size]) < 0x80) break;
    const CodePoint c = decode_utf8(ahead.substr(size));
    if (!is_wide_letter(c.value)) break;
    size += c.size;
  }
  return ahead.substr(0, size);
}

void SchemaScanner::fail_expected(std::string_view what, std::string_view hint) const {
  std::string_view token = peek_name();
  if (token.empty()) {
    token = rest().substr(0, decode_utf8(rest()).size);
    if (token.size() > 1) hint = "Use ASCII punctuation, such as -> , - and straight quotes.";
  }
  const std::string found = at_end() ? "the end of the text" : quote_briefly(token);
  fail(position_, "expected " + std::string(what) + ", found " + found, hint);
}

void SchemaScanner::fail(std::size_t position, std::string_view problem,
                         std::string_view hint) const {
  const std::string_view before = text_.substr(0, position);
  const std::size_t newline = before.rfind('\n');
  const std::size_t line_start = newline == std::string_view::npos ? 0 : newline + 1;
  const std::size_t index = printable_characters(before.substr(line_start), position).size();
  const std::string_view ahead = text_.substr(line_start, 2 * kMaxSchemaBytes);

  std::string message = "invalid schema at ";
  if (line_start > 0 || ahead.find('\n') != std::string_view::npos) {
    message += "line " + std::to_string(std::count(before.begin(), before.end(), '\n') + 1) + ", ";
  }
  message += "column " + std::to_string(index + 1) + ": " + std::string(problem) + ".\n";
  message += excerpt(ahead.substr(0, ahead.find('\n')), index);
  throw SchemaError(message + "\nHint: " + std::string(hint));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
