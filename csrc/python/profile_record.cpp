#include "python/profile_record.h"

#include <Python.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "core/dispatch_table.h"
#include "core/text.h"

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

OpenProfiles*& open_profiles() {
  static auto* profiles = new OpenProfiles;
  return profiles;
}

/// A call never awaits, so tasks that share a thread cannot interleave their spans.
struct ThreadSpans {
  std::vector<OpenSpan> open;
  std::uint64_t thread = PyThread_get_thread_ident();
};

ThreadSpans& thread_spans() {
  thread_local ThreadSpans spans;
  return spans;
}

Nanoseconds now() noexcept {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::size_t push(const OpenSpan& span) {
  std::vector<OpenSpan>& open = thread_spans().open;
  open.push_back(span);
  open.back().start = now();
  return open.size() - 1;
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
  depth_ = push({.op = &op});
}

Span::Span(const detail::OpImpl& op, const detail::Table& table, const detail::Step& step,
           Word running_layers) {
  const detail::OwnedTable& owned = detail::owned(table);
  depth_ =
      push({.op = &op,
            .owner = &owned.kernels[static_cast<std::size_t>(&step - owned.step_storage.data())],
            .can_go_below = step.gate != 0,
            .can_call_again = step.turns_off != 0 || step.kernel->is_hook(),
            .running_layers = running_layers});
}

Span::~Span() {
  const Nanoseconds end = now();
  std::vector<OpenSpan>& open = thread_spans().open;
  // Greenlets and fibers can end spans out of order. One that was cut off is not timed.
  if (depth_ >= open.size()) return;
  const OpenSpan span = open[depth_];
  open.resize(depth_);
  const Nanoseconds duration = end - span.start;
  if (!open.empty()) open.back().in_children += duration;
  const auto same_row = std::find_if(open.rbegin(), open.rend(), [&](const OpenSpan& outer) {
    return outer.op == span.op && outer.owner == span.owner;
  });
  if (same_row != open.rend()) same_row->in_recursion += duration;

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

void Recording::reset_after_fork() noexcept {
  std::construct_at(&open_profiles()->mutex);
  open_profiles()->recordings.clear();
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
