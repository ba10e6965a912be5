#include "python/guards/call_stack.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>

#include "python/runtime/package.h"
#include "python/runtime/per_thread.h"

namespace fastdispatch::python {
namespace {

/// Null for a thread's main greenlet, which is all there is until that library is imported. An
/// address is enough: a greenlet that waits in a call is unwound before it is freed.
const void* ask_for_greenlet() {
  const Ref module = Ref::share(PyDict_GetItem(PyImport_GetModuleDict(), names.greenlet));
  const Ref ask = module ? find_attribute(module.get(), intern("getcurrent").get()) : Ref();
  if (!ask) return nullptr;
  const Ref current = Ref::steal(PyObject_CallNoArgs(ask.get()));
  if (!current) PyErr_Clear();  // it refuses once the interpreter is ending
  const bool has_parent =
      current && current.get() != Py_None && get_attribute(current, "parent").get() != Py_None;
  return has_parent ? current.get() : nullptr;
}

/// One thread's.
class CallStacks {
 public:
  CallStack* current() const noexcept {
    return current_ && current_.mapped().serial != 0 ? &current_.mapped() : nullptr;
  }

  const void* current_greenlet() const noexcept { return current_.key(); }

  const void* running_greenlet(const ContextPosition& position) {
    if (position != asked_at_) [[unlikely]] {
      greenlet_ = ask_for_greenlet();
      asked_at_ = context_position();
    }
    return greenlet_;
  }

  void open(ThreadState& state) {
    const void* const greenlet = running_greenlet(context_position());
    if (!current_) current_ = waiting_.extract(waiting_.emplace());
    write_cell().call_stack = ++last_serial_;
    current_.key() = greenlet;
    current_.mapped().serial = last_serial_;
    current_.mapped().context = context_position().context;
    ++state.open_call_stacks;
  }

  /// Gives the thread to that greenlet's call stack for which `is_wanted` holds, or else to none.
  template <class Predicate>
  void switch_to(ThreadState& state, const void* greenlet, const Predicate& is_wanted) noexcept {
    CallStack* const left = current();
    if (left != nullptr && current_.key() == greenlet && is_wanted(*left)) [[likely]]
      return;
    const auto [first, last] = waiting_.equal_range(greenlet);
    const auto found =
        std::find_if(first, last, [&](const auto& each) { return is_wanted(each.second); });
    if (found == last && left == nullptr) return;
    Waiting::node_type wanted = found != last ? waiting_.extract(found) : Waiting::node_type();
    if (left != nullptr) {
      left->state = state;
      waiting_.insert(std::move(current_));
    }
    current_ = std::move(wanted);
    static_cast<detail::CallState&>(state) =
        current_ ? current_.mapped().state : detail::CallState();
  }

 private:
  using Waiting = std::multimap<const void*, CallStack>;  // by greenlet

  static inline constinit std::atomic<std::uint64_t> threads{0};

  // As a node, it joins and leaves the others with no allocation. A closed one is kept for reuse.
  Waiting::node_type current_;
  Waiting waiting_;
  std::uint64_t last_serial_ = ++threads << 40U;  // contexts travel between threads
  ContextPosition asked_at_;
  const void* greenlet_ = nullptr;
};

bool is_empty(const detail::CallState& state) noexcept {
  return (state.cpp.included | state.cpp.excluded | state.handlers.running | state.span) == 0 &&
         state.handlers.op == nullptr;
}

}  // namespace

CallStack* current_call_stack(const ThreadState& state) {
  return state.open_call_stacks != 0 ? per_thread<CallStacks>().current() : nullptr;
}

void find_call_stack(ThreadState& state) {
  auto& stacks = per_thread<CallStacks>();
  const ContextPosition position = context_position();
  stacks.switch_to(state, stacks.running_greenlet(position), [&](const CallStack& each) {
    return each.context == position.context || each.serial == read_cell().call_stack;
  });
}

PythonScope::PythonScope(ThreadState& state) : state_(state) {
  if (state.open_call_stacks == 0 && is_empty(state)) return;
  auto& stacks = per_thread<CallStacks>();
  if (stacks.current() == nullptr) {
    if (is_empty(state)) return;
    stacks.open(state);
    has_opened_ = true;
  }
  greenlet_ = stacks.current_greenlet();
  serial_ = stacks.current()->serial;
}

PythonScope::~PythonScope() {
  if (is_exiting.load(std::memory_order_relaxed)) park_if_abandoned();
  state_.python = read_cell().guards;
  if (state_.open_call_stacks == 0) return;
  auto& stacks = per_thread<CallStacks>();
  stacks.switch_to(state_, greenlet_,
                   [&](const CallStack& each) { return each.serial == serial_; });
  if (!has_opened_) return;
  stacks.current()->serial = 0;
  --state_.open_call_stacks;
}

void decref_last_in_call(PyObject* object) noexcept {
  std::optional<PythonScope> scope;
  try {
    if (!is_exiting && PyErr_Occurred() == nullptr) scope.emplace();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it must be dropped anyway
  }
  decref(object);
}

}  // namespace fastdispatch::python
