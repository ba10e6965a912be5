#include "python/arrays/write_counters.h"

#include <iterator>
#include <map>
#include <mutex>
#include <vector>

#include "python/arrays/extent.h"
#include "python/arrays/python_tensor.h"
#include "python/arrays/torch_tensor.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace fastdispatch::python {
namespace {

// Never destroyed, since other threads may use it while the process exits.
std::mutex& counters_mutex = *new std::mutex;

#if !defined(_WIN32)
[[maybe_unused]] const int kCountersHeldAcrossFork =
    pthread_atfork([] { counters_mutex.lock(); }, [] { counters_mutex.unlock(); },
                   [] { counters_mutex.unlock(); });
#endif

/// The counters of stretches of memory that do not overlap.
class Counters {
 public:
  /// The counter of a stretch that overlaps `extent`, or null.
  Tensor find(const Extent& extent) const {
    const std::scoped_lock lock(counters_mutex);
    for (auto at = by_end_.upper_bound(extent.start);
         at != by_end_.end() && at->second.start < extent.end; ++at) {
      if (at->second.counter.use_count() != 1) return at->second.counter;
    }
    return {};
  }

  /// The same, but if there is none, `fresh` becomes it.
  Tensor find_or_add(const Extent& extent, const Tensor& fresh) {
    std::vector<Tensor> unused;  // dropped last, since torch may give up the GIL to do that
    const std::scoped_lock lock(counters_mutex);
    const auto drop_if_unused = [&](Stretches::iterator at) {
      if (at->second.counter.use_count() != 1) return std::next(at);
      unused.push_back(std::move(at->second.counter));
      return by_end_.erase(at);
    };
    for (auto at = by_end_.upper_bound(extent.start);
         at != by_end_.end() && at->second.start < extent.end; at = drop_if_unused(at)) {
      if (at->second.counter.use_count() != 1) return at->second.counter;
    }
    if (by_end_.size() >= next_sweep_) {
      for (auto at = by_end_.begin(); at != by_end_.end();) at = drop_if_unused(at);
      next_sweep_ = 2 * by_end_.size() + 16;
    }
    by_end_.emplace(extent.end, Stretch{extent.start, fresh});
    return fresh;
  }

 private:
  struct Stretch {
    std::uint64_t start;
    Tensor counter;  // each of C++'s tensors over the stretch holds it too
  };
  using Stretches = std::map<std::uint64_t, Stretch>;

  Stretches by_end_;
  std::size_t next_sweep_ = 0;
};

// Never destroyed, since it holds Python's objects.
Counters& counters = *new Counters;

/// Of threads that race, the first one's counter stays.
void set_counter(const Tensor& tensor, const Tensor& counter) noexcept {
  const detail::TensorImpl* none = nullptr;
  if (detail::impl_of(tensor)->reports_writes_to.compare_exchange_strong(none,
                                                                         detail::impl_of(counter)))
    detail::impl_of(counter)->retain();
}

}  // namespace

void join_write_counter(const Tensor& tensor, const Extent& extent) {
  if (detail::impl_of(tensor)->reports_writes_to.load() != nullptr) return;
  if (const Tensor counter = counters.find(extent)) set_counter(tensor, counter);
}

Ref count_writes(const Tensor& tensor, Ref made) {
  const Extent extent(tensor.dl_tensor());
  if (extent.start == extent.end) return made;
  const std::atomic<const detail::TensorImpl*>& own = detail::impl_of(tensor)->reports_writes_to;
  if (own.load() == nullptr) {
    const Tensor fresh = make_tensor(make_torch_counter().get(), 0, 0);
    set_counter(tensor, counters.find_or_add(extent, fresh));
  }
  return with_torch_counter(static_cast<PyObject*>(own.load()->python_object), made.get());
}

}  // namespace fastdispatch::python
