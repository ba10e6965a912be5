#include "python/features/profile_record.h"

#include <Python.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#endif

#include "core/base/text.h"
#include "core/dispatch/dispatch_table.h"

namespace fastdispatch::python {

using detail::Kernel;
using detail::Word;

struct OpenSpan {
  const detail::OpImpl* op;
  const std::shared_ptr<Kernel>* owner = nullptr;  // in the call's pinned table; null for a call
  bool can_go_below = false;
  bool can_call_again = false;  // it is off meanwhile, so calling its op passes the call on
  Word running_layers = 0;
  Word hidden_layers = 0;  // that `op.below` led through on the way to the bottom layer
  std::uint64_t id = 0;
  Nanoseconds start = 0;
  Nanoseconds in_children = 0;
  Nanoseconds in_recursion = 0;  // in spans of the same row, which have counted it already
};

namespace {

/// Never destroyed, for daemon threads may call during exit.
struct OpenProfiles {
  std::mutex mutex;  // guards every Recording too; its holder never waits for the GIL
  std::vector<Recording*> recordings;
};

OpenProfiles* open_profiles() {
  static auto* const profiles = [] {
#ifndef _WIN32
    // A thread with no GIL may be changing a Recording, which the child must not get half changed.
    pthread_atfork([] { open_profiles()->mutex.lock(); }, [] { open_profiles()->mutex.unlock(); },
                   [] {
                     open_profiles()->recordings.clear();
                     open_profiles()->mutex.unlock();
                   });
#endif
    return new OpenProfiles;
  }();
  return profiles;
}

/// A call never awaits, so tasks that share a thread cannot interleave their spans.
struct ThreadSpans {
  std::vector<OpenSpan> open;
  std::uint64_t last_id = 0;
  std::uint64_t thread = PyThread_get_thread_ident();
};

/// The destructor of an older thread-local may call an op after this thread's spans were freed.
/// It gets new ones, which are never freed.
ThreadSpans& thread_spans() {
  constinit thread_local ThreadSpans* spans = nullptr;
  constinit thread_local bool is_ending = false;
  struct Owner {
    ~Owner() {
      is_ending = true;
      delete std::exchange(spans, nullptr);
    }
  };
  if (spans == nullptr) {
    spans = new ThreadSpans;
    if (!is_ending) thread_local const Owner owner;
  }
  return *spans;
}

Nanoseconds now() noexcept {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::uint64_t push(const OpenSpan& span) {
  ThreadSpans& spans = thread_spans();
  OpenSpan& pushed = spans.open.emplace_back(span);
  pushed.id = ++spans.last_id;
  pushed.start = now();
  return pushed.id;
}

/// The same kernel has another owner in each table that its op has had.
const Kernel* kernel_of(const OpenSpan& span) noexcept {
  return span.owner != nullptr ? span.owner->get() : nullptr;
}

std::string name_of(const Kernel& kernel, Word hidden_layers) {
  std::string name = describe_slot(kernel);
  for (const Key layer : detail::key_set_of(hidden_layers).keys())
    name += detail::concat(" + layer '", layer.name(), "'");
  return name;
}

}  // namespace

Span::Span(const detail::OpImpl& op, Entry entry, Word running_layers) {
  std::vector<OpenSpan>& open = thread_spans().open;
  if (!open.empty() && open.back().op == &op) {
    OpenSpan& handler = open.back();
    if (entry == Entry::Top ? handler.can_call_again : handler.can_go_below) {
      handler.hidden_layers |= running_layers & ~handler.running_layers;
      return;
    }
  }
  id_ = push({.op = &op});
}

Span::Span(const detail::OpImpl& op, const detail::Table& table, const detail::Step& step,
           Word running_layers) {
  const detail::OwnedTable& owned = detail::owned(table);
  id_ = push({.op = &op,
              .owner = &owned.kernels[static_cast<std::size_t>(&step - owned.step_storage.data())],
              .can_go_below = step.gate != 0,
              .can_call_again = step.turns_off != 0 || step.kernel->is_hook(),
              .running_layers = running_layers});
}

Span::~Span() {
  if (id_ == kUntimed) return;
  const Nanoseconds end = now();
  std::vector<OpenSpan>& open = thread_spans().open;
  // It is the last one, unless greenlets or fibers end spans out of order.
  const auto found = std::ranges::find(open.rbegin(), open.rend(), id_, &OpenSpan::id);
  if (found == open.rend()) return;
  OpenSpan span = *found;
  const Nanoseconds duration = end - span.start;
  const auto outer = std::next(found);
  if (outer != open.rend()) outer->in_children += duration;
  const auto same_row = std::find_if(outer, open.rend(), [&](const OpenSpan& each) {
    return each.op == span.op && kernel_of(each) == kernel_of(span);
  });
  if (same_row != open.rend()) same_row->in_recursion += duration;
  open.erase(outer.base());
  // Greenlets' spans can overlap, and so add up to more than the one that they seem to be in.
  span.in_children = std::min(span.in_children, duration);
  span.in_recursion = std::min(span.in_recursion, duration);

  const std::lock_guard lock(open_profiles()->mutex);
  for (Recording* recording : open_profiles()->recordings) {
    try {
      recording->add(span, duration, outcome);
    } catch (const std::bad_alloc&) {
      ++recording->dropped_events_;
    }
  }
}

void Recording::open() {
  const std::lock_guard lock(open_profiles()->mutex);
  opened_ = now();
  open_profiles()->recordings.push_back(this);
}

void Recording::close() noexcept {
  const std::lock_guard lock(open_profiles()->mutex);
  std::erase(open_profiles()->recordings, this);
}

std::vector<ProfileRow> Recording::rows() const {
  const std::lock_guard lock(open_profiles()->mutex);
  return rows_;
}

std::vector<ProfileEvent> Recording::events(std::size_t first, std::size_t count) const {
  const std::lock_guard lock(open_profiles()->mutex);
  const auto begin = events_.begin() + static_cast<std::ptrdiff_t>(std::min(first, events_.size()));
  return {begin, begin + std::min(static_cast<std::ptrdiff_t>(count), events_.end() - begin)};
}

std::uint64_t Recording::dropped_events() const {
  const std::lock_guard lock(open_profiles()->mutex);
  return dropped_events_;
}

void Recording::add(const OpenSpan& span, Nanoseconds duration, Outcome outcome) {
  if (span.start < opened_) return;
  auto found = ops_.find(span.op->name);
  if (found == ops_.end())
    found = ops_.emplace(span.op->name, OpRows{add_row({.op = span.op->name})}).first;
  OpRows& op = found->second;
  const std::uint32_t index = span.owner != nullptr ? kernel_row(op, span) : op.row;
  ProfileRow& row = rows_[index];
  ++(outcome == Outcome::Declined ? row.declined : row.calls);
  row.total += duration - span.in_recursion;
  if (span.owner != nullptr) {
    row.own += duration - span.in_children;
    rows_[op.row].own += duration - span.in_children;
  }
  if (events_.size() < max_events_) {
    events_.push_back({span.start - opened_, duration, thread_spans().thread, index, outcome});
  } else {
    ++dropped_events_;
  }
}

std::uint32_t Recording::add_row(ProfileRow row) {
  rows_.push_back(std::move(row));
  return static_cast<std::uint32_t>(rows_.size() - 1);
}

std::uint32_t Recording::kernel_row(OpRows& op, const OpenSpan& span) {
  const std::shared_ptr<Kernel>& kernel = *span.owner;
  for (const KernelRow& each : op.kernels) {
    const bool is_same = !each.kernel.owner_before(kernel) && !kernel.owner_before(each.kernel);
    if (is_same && each.hidden_layers == span.hidden_layers) return each.row;
  }
  ProfileRow named{.op = span.op->name, .kernel = name_of(*kernel, span.hidden_layers)};
  if (!kernel->is_hook())
    named.place = detail::concat(kernel->origin.file, ":", kernel->origin.line);
  // A kernel that is registered again and again keeps one row.
  for (KernelRow& each : op.kernels) {
    if (rows_[each.row].kernel != named.kernel || rows_[each.row].place != named.place) continue;
    each.kernel = kernel;
    return each.row;
  }
  return op.kernels.emplace_back(KernelRow{kernel, span.hidden_layers, add_row(std::move(named))})
      .row;
}

}  // namespace fastdispatch::python
