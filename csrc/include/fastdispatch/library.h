// Kernel libraries: blocks of registrations that take effect together or not at all.
#pragma once

#include <string>
#include <string_view>

#include "fastdispatch/op.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

namespace detail {
struct LibraryBlock;
}  // namespace detail

/// What a FASTDISPATCH_LIBRARY block fills in. Names with no namespace get the block's.
class Library {
 public:
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  FASTDISPATCH_API void define(std::string_view schema, TagSet tags = {},
                               detail::Place place = detail::Place::here());

  /// The op may be defined later, by this library, another one or Python.
  template <auto kFunction>
  void kernel(std::string_view op, detail::SlotArgument key, const KernelOptions& options = {},
              detail::Place place = detail::Place::here()) {
    add_kernel(op, detail::entries_of<kFunction>(), key.word, options, place);
  }

  template <auto kFunction>
  void fallback(detail::KeyArgument key, const FallbackOptions& options = {},
                detail::Place place = detail::Place::here()) {
    add_fallback(detail::fallback_entries<kFunction>(), key, options, place);
  }

 private:
  friend struct detail::Access;
  explicit Library(detail::LibraryBlock& block) noexcept : inside_(block) {}

  FASTDISPATCH_API void add_kernel(std::string_view op, const detail::Entries& entries,
                                   detail::Word key, const KernelOptions& options,
                                   detail::Place place);
  FASTDISPATCH_API void add_fallback(const detail::Entries& entries, Key key,
                                     const FallbackOptions& options, detail::Place place);

  detail::LibraryBlock& inside_;
};

/// Loads a kernel library and registers all of it, or throws RegistrationError and registers none.
/// The path is UTF-8 on Windows. Loading it again does nothing. It is never unloaded.
FASTDISPATCH_API void load_library(const std::string& path);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI

/// The one entry that every ABI version keeps, so that a mismatch can be reported. Past the
/// version, `label` is that version's own: here the ABI tag, a space and the block's namespace.
extern "C" FASTDISPATCH_API bool fastdispatch_add_library(int abi_version, const char* label,
                                                          void (*block)()) noexcept;

#define FASTDISPATCH_DETAIL_LIBRARY(name_space, library, block)                            \
  static void block(::fastdispatch::Library&);                                             \
  [[maybe_unused]] static const bool FASTDISPATCH_DETAIL_JOIN(block, _added) =             \
      fastdispatch_add_library(FASTDISPATCH_ABI_VERSION,                                   \
                               FASTDISPATCH_DETAIL_TEXT(FASTDISPATCH_ABI) " " #name_space, \
                               reinterpret_cast<void (*)()>(&(block)));                    \
  static void block(::fastdispatch::Library&(library))

/// Opens a block that runs when its library is loaded. A library may have many.
#define FASTDISPATCH_LIBRARY(name_space, library)  \
  FASTDISPATCH_DETAIL_LIBRARY(name_space, library, \
                              FASTDISPATCH_DETAIL_JOIN(fastdispatch_library_, __COUNTER__))
