// Tags say what kind of op this is. Each is an interned bit, so a test is one mask.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "fastdispatch/detail/key_word.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

class Tag {
 public:
  /// Gets or makes the tag. A process holds at most 64.
  FASTDISPATCH_API explicit Tag(std::string_view name);

  FASTDISPATCH_API std::string_view name() const noexcept;
  friend bool operator==(Tag, Tag) noexcept = default;

  static const Tag pointwise;
  static const Tag inplace_view;
  static const Tag view_copy;
  static const Tag nondeterministic;

 private:
  friend struct detail::Access;
  friend class TagSet;
  explicit constexpr Tag(std::uint64_t bit) noexcept : inside_(bit) {}

  std::uint64_t inside_;
};

inline constexpr Tag Tag::pointwise{std::uint64_t{1}};
inline constexpr Tag Tag::inplace_view{std::uint64_t{2}};
inline constexpr Tag Tag::view_copy{std::uint64_t{4}};
inline constexpr Tag Tag::nondeterministic{std::uint64_t{8}};

class TagSet {
 public:
  constexpr TagSet() noexcept = default;
  constexpr TagSet(std::initializer_list<Tag> tags) noexcept {
    for (const Tag tag : tags) inside_ |= tag.inside_;
  }

  constexpr bool contains(Tag tag) const noexcept { return (inside_ & tag.inside_) != 0; }
  friend bool operator==(TagSet, TagSet) noexcept = default;

 private:
  friend struct detail::Access;

  std::uint64_t inside_ = 0;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
