#include "core/base/single_instance.h"

#include <atomic>
#include <cstring>
#include <vector>

#if defined(_WIN32)
#include <windows.h>
// After windows.h, which it needs.
#include <psapi.h>
#elif defined(__linux__)
#include <dlfcn.h>
#include <link.h>
#endif

#include "core/base/shared_object.h"
#include "core/base/text.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

/// A copy is known by its fastdispatch_is_loading.
using Copy = bool (*)();

constexpr const char* kEntry = "fastdispatch_is_loading";

#if defined(_WIN32)

std::vector<Copy> loaded_copies() {
  std::vector<HMODULE> modules(4096);
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), modules.data(),
                     static_cast<DWORD>(modules.size() * sizeof(HMODULE)), &bytes);
  if (bytes / sizeof(HMODULE) < modules.size()) modules.resize(bytes / sizeof(HMODULE));
  std::vector<Copy> copies;
  for (const HMODULE module : modules) {
    if (const FARPROC entry = GetProcAddress(module, kEntry))
      copies.push_back(reinterpret_cast<Copy>(reinterpret_cast<void (*)()>(entry)));
  }
  return copies;
}

#elif defined(__linux__)

// An ELF note marks each copy. Asking every loaded object for a symbol instead could run the
// initialisers of one that is still being loaded.
struct Note {
  ElfW(Nhdr) header;
  char name[16];
};
[[gnu::section(".note.fastdispatch"), gnu::used, gnu::aligned(4)]] const Note kNote{
    {sizeof "fastdispatch", 0, 0}, "fastdispatch"};

int collect_marked(dl_phdr_info* object, std::size_t, void* paths) {
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr) & segment = object->dlpi_phdr[i];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
    const auto* const start = reinterpret_cast<const void*>(object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type == PT_NOTE &&
        memmem(start, segment.p_memsz, &kNote, sizeof kNote) != nullptr)
      static_cast<std::vector<std::string>*>(paths)->emplace_back(object->dlpi_name);
  }
  return 0;
}

std::vector<Copy> loaded_copies() {
  std::vector<std::string> paths;
  dl_iterate_phdr(collect_marked, &paths);
  std::vector<Copy> copies;
  if (paths.size() < 2) return copies;
  for (const std::string& path : paths) {
    void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (void* const entry = handle != nullptr ? dlsym(handle, kEntry) : nullptr)
      copies.push_back(reinterpret_cast<Copy>(entry));
  }
  return copies;
}

#else

std::vector<Copy> loaded_copies() { return {}; }

#endif

std::string path_of(Copy copy) { return path_of_shared_object(reinterpret_cast<void (*)()>(copy)); }

/// Null if this one is the first. Copies are never unloaded, so the answer holds.
Copy earlier_copy() {
  static constinit std::atomic<bool> is_known_first{false};
  if (is_known_first) return nullptr;
  const std::vector<Copy> copies = loaded_copies();
  is_known_first = copies.empty() || copies.front() == &fastdispatch_is_loading;
  return is_known_first ? nullptr : copies.front();
}

}  // namespace

std::string describe_copies() {
  for (const Copy copy : loaded_copies()) {
    if (copy == &fastdispatch_is_loading) continue;
    return concat(
        "this process has two copies of libfastdispatch, ", path_of(&fastdispatch_is_loading),
        " and ", path_of(copy),
        ", which cannot share ops or guards. Link the installed one, and bundle no copy.");
  }
  return "";
}

void require_first_copy() {
  const Copy first = earlier_copy();
  if (first != nullptr && !first()) throw RegistrationError(describe_copies());
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
