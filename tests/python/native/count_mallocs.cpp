// No kernel library: preloaded, it counts the process's allocations. It needs glibc.
#include <atomic>
#include <cstddef>

#ifdef __GLIBC__
namespace {

constinit std::atomic<long> count{0};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t nmemb, std::size_t size);
void* __libc_realloc(void* ptr, std::size_t size);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

long malloc_count() { return count; }

void* malloc(std::size_t size) noexcept {
  ++count;
  return __libc_malloc(size);
}

void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  ++count;
  return __libc_calloc(nmemb, size);
}

void* realloc(void* ptr, std::size_t size) noexcept {
  ++count;
  return __libc_realloc(ptr, size);
}
}
#pragma GCC visibility pop
#endif
