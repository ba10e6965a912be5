#include "core/keys/tags.h"

#include <array>
#include <bit>

#include "core/base/lock.h"
#include "core/base/text.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {
namespace {

// In the order of their bits in tag.h.
constinit std::array<std::string_view, 64> tag_names{"pointwise", "inplace_view", "view_copy",
                                                     "nondeterministic"};

std::uint64_t intern(std::string_view name) {
  detail::check_name(name, "tag");
  const std::lock_guard lock(detail::registry_mutex());
  for (std::size_t bit = 0; bit < tag_names.size(); ++bit) {
    if (tag_names[bit].empty()) {
      auto* const kept = new char[name.size()];
      tag_names[bit] = {kept, name.copy(kept, name.size())};
    }
    if (tag_names[bit] == name) return std::uint64_t{1} << bit;
  }
  throw RegistrationError(detail::concat("cannot make the tag ", detail::in_quotes(name),
                                         ": a process holds at most ", tag_names.size(), " tags"));
}

}  // namespace

Tag::Tag(std::string_view name) : inside_(intern(name)) {}

std::string_view Tag::name() const noexcept {
  return tag_names[static_cast<std::size_t>(std::countr_zero(inside_))];
}

TagSet detail::with_implied_tags(TagSet tags) noexcept {
  for (std::uint64_t rest = Access::inside(tags); rest != 0; rest &= rest - 1) {
    const std::string_view name = tag_names[static_cast<std::size_t>(std::countr_zero(rest))];
    if (name == "nondeterministic_seeded" || name == "nondeterministic_bitwise")
      Access::inside(tags) |= Access::inside(Tag::nondeterministic);
  }
  return tags;
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
