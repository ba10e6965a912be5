// Any text is either refused with a SchemaError, or has a canonical form that prints as itself.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "fastdispatch/errors.h"
#include "fastdispatch/schema.h"

namespace {

std::optional<std::string> canonical(std::string_view text) {
  try {
    return to_string(fastdispatch::parse_schema(text));
  } catch (const fastdispatch::SchemaError&) {
    return std::nullopt;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer gives the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto printed = canonical({reinterpret_cast<const char*>(data), size});
  if (!printed) return 0;
  const auto again = canonical(*printed);
  if (again == printed) return 0;
  std::fprintf(stderr, "printed: %s\nthen:    %s\n", printed->c_str(),
               again.value_or("refused").c_str());
  std::abort();
}
