#include "core/api/abi_tag.h"

#include <array>
#include <charconv>
#include <utility>

#include "core/base/text.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

// The parts that config.h may put after the version, in their order, and their meanings.
constexpr auto kTagParts = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"_libcxx_abi_", "libc++ with _LIBCPP_ABI_VERSION="},
    {"_msvc_iterator_debug_level_", "Microsoft's library with _ITERATOR_DEBUG_LEVEL="},
    {"_cxx11_abi_0", " with _GLIBCXX_USE_CXX11_ABI=0"},
    {"_glibcxx_debug", " with _GLIBCXX_DEBUG"},
    {"_debug_runtime", " and the debug runtime"},
});

std::string_view version_in(std::string_view tag) { return tag.substr(1, tag.find('_') - 1); }

std::string standard_library_in(std::string_view tag) {
  std::string text(tag.substr(1 + version_in(tag).size()));
  for (const auto& [part, meaning] : kTagParts) {
    if (const std::size_t at = text.find(part); at != std::string::npos)
      text.replace(at, part.size(), meaning);
  }
  return text.empty() || text.starts_with(' ') ? "libstdc++" + text : text;
}

}  // namespace

std::string abi_mismatch(std::string_view tag) {
  if (version_in(tag) != version_in(kAbiTag)) {
    return concat("it was built for ABI version ", version_in(tag),
                  " of fastdispatch, but this is version ", version_in(kAbiTag),
                  ". Build it again against the installed headers.");
  }
  return concat("it was built for ", standard_library_in(tag), ", but fastdispatch for ",
                standard_library_in(kAbiTag), ", and the two lay out strings or containers ",
                "differently. Build it again with fastdispatch's standard library and settings.");
}

std::string explain_loader_error(const std::string& error) {
  constexpr std::string_view kNamespace = "12fastdispatch";
  const std::size_t name = error.rfind(kNamespace);
  if (name == std::string::npos) return error;
  const char* const end = error.data() + error.size();
  std::size_t size = 0;
  const char* const start = std::from_chars(&error[name + kNamespace.size()], end, size).ptr;
  const std::string_view tag = std::string_view(start, end).substr(0, size);
  return tag.starts_with('v') && tag != kAbiTag ? abi_mismatch(tag) : error;
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
