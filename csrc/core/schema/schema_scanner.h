// Reads a schema's text piece by piece, and reports where it went wrong.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

inline constexpr std::size_t kMaxSchemaBytes = 65536;
inline constexpr std::size_t kMaxSchemaParameters = 255;
inline constexpr int kMaxSchemaDepth = 32;
inline constexpr int kMaxFixedSize = 1024;

struct CodePoint {
  char32_t value = 0;
  std::size_t size = 0;  // in bytes; 0 where the text is not UTF-8
};

/// The first character of `text`.
CodePoint decode_utf8(std::string_view text);

/// `text` in single quotes, cut short if it is long.
std::string quote_briefly(std::string_view text);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// A position in the text. It always rests on a token or at the end, never on white space.
class SchemaScanner {
 public:
  /// Refuses text that is too long, is not UTF-8 or holds a NUL.
  explicit SchemaScanner(std::string_view text);

  std::size_t position() const { return position_; }
  bool at_end() const { return position_ == text_.size(); }
  std::string_view rest() const { return text_.substr(position_); }
  /// The next byte, or NUL at the end.
  char peek() const { return at_end() ? '\0' : text_[position_]; }

  void advance(std::size_t bytes) {
    position_ += bytes;
    if (peek() == ' ') ++position_;
    const auto next = static_cast<unsigned char>(peek());
    if (next <= '#' || next == '\\' || next >= 0x80) skip_space();
  }

  bool accept(char token) {
    if (peek() != token) return false;
    advance(1);
    return true;
  }

  bool accept(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    advance(token.size());
    return true;
  }

  /// The identifier here, or nothing if there is none.
  std::string_view peek_name() const;

  std::string_view accept_name() {
    const std::string_view name = peek_name();
    advance(name.size());
    return name;
  }

  /// Throws "expected `what`, found …" for the token here.
  [[noreturn]] FASTDISPATCH_COLD void fail_expected(std::string_view what,
                                                    std::string_view hint) const;
  [[noreturn]] FASTDISPATCH_COLD void fail(std::size_t position, std::string_view problem,
                                           std::string_view hint) const;

 private:
  void check_encoding() const;
  void skip_space();

  std::string_view text_;
  std::size_t position_ = 0;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
