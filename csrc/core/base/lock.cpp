#include "core/base/lock.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

std::mutex& registry_mutex() {
  // Never destroyed: other threads may still register while the process exits.
  static std::mutex& mutex = *new std::mutex;
  return mutex;
}

#if !defined(_WIN32)
namespace {

// A child must not inherit a registration that another thread had half made.
[[maybe_unused]] const int kHeldAcrossFork =
    pthread_atfork([] { registry_mutex().lock(); }, [] { registry_mutex().unlock(); },
                   [] { registry_mutex().unlock(); });

}  // namespace
#endif

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
