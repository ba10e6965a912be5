#include "core/base/shared_object.h"

#include <filesystem>

#if defined(_WIN32)
#include <windows.h>

#include <system_error>
#else
#include <dlfcn.h>
#endif

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

#if defined(_WIN32)

namespace {

HMODULE keep_module_of(void (*function)()) {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(function), &module);
  return module;
}

}  // namespace

Opened open_shared_object(const std::string& path) {
  const auto wide = std::filesystem::absolute(std::u8string(path.begin(), path.end()));
  const HMODULE module = LoadLibraryExW(wide.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (module != nullptr) return {module, ""};
  return {nullptr, std::system_category().message(static_cast<int>(GetLastError()))};
}

SharedObject keep_shared_object_of(void (*function)()) { return keep_module_of(function); }

std::string path_of_shared_object(void (*function)()) {
  std::wstring wide(32768, L'\0');
  wide.resize(
      GetModuleFileNameW(keep_module_of(function), wide.data(), static_cast<DWORD>(wide.size())));
  const std::u8string path = std::filesystem::path(wide).u8string();
  return {path.begin(), path.end()};
}

#else

Opened open_shared_object(const std::string& path) {
  const void* const handle =
      dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  return {handle, handle != nullptr ? "" : dlerror()};  // NOLINT(concurrency-mt-unsafe)
}

SharedObject keep_shared_object_of(void (*function)()) {
  // Null for the main program, which nobody can load or unload.
  return dlopen(path_of_shared_object(function).c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

std::string path_of_shared_object(void (*function)()) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(function), &info);
  return info.dli_fname != nullptr ? info.dli_fname : "the program";
}

#endif

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
