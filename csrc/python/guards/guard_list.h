// Python's guards. A context variable holds them, and the thread state has a copy of their sum.
#pragma once

#include <cstdint>

#include "core/base/os_threads.h"
#include "core/dispatch/hazards.h"
#include "python/runtime/key_objects.h"

namespace fastdispatch::python {

using detail::ThreadState;

/// What one guard does.
struct Effect {
  Word included = 0;  // with kModes, the entry's owner is a mode
  Word excluded = 0;
  bool replaces = false;  // all the guards outside it

  friend bool operator==(const Effect&, const Effect&) noexcept = default;
};

/// The thread and context whose guards were last copied. With the GIL it also spares each call the
/// look-up of its thread-local state.
struct Synced {
  std::uint64_t thread_id = 0;
  std::uint64_t context_version = 0;
  ThreadState* state = nullptr;
  detail::StackRange reserve;
};

inline constinit FASTDISPATCH_GUARDED_BY_GIL Synced synced;

ThreadState& copy_guards_to_thread();

/// The thread's state if its copy is current, or else null. CPython counts context switches, which
/// is how ContextVar.get knows that its own cache is good.
FASTDISPATCH_INLINE ThreadState* state_if_synced() noexcept {
  const PyThreadState* const thread = PyThreadState_Get();
  const Synced& last = synced;
  const bool is_current =
      thread->id == last.thread_id && thread->context_ver == last.context_version;
  return is_current && !last.reserve.is_reached() ? last.state : nullptr;
}

/// The state for a call that is about to be made. Throws RecursionError if the stack is used up.
FASTDISPATCH_INLINE ThreadState& state_for_call() {
  if (ThreadState* const state = state_if_synced()) [[likely]]
    return *state;
  ThreadState& state = copy_guards_to_thread();
  if (synced.reserve.is_reached()) detail::throw_out_of_stack();
  return state;
}

inline ThreadState& synced_state() {
  ThreadState* const state = state_if_synced();
  return state != nullptr ? *state : copy_guards_to_thread();
}

/// One `with mode:`, and a link to the one outside it.
struct ModeEntry {
  PyObject* mode;
  std::uint64_t serial;
  const ModeEntry* outer;
};

/// The context's guards and modes. They keep the links of `innermost_mode` alive.
Ref current_entries();
const ModeEntry* innermost_mode(PyObject* entries) noexcept;

void enter(PyObject* owner, const Effect& effect);

/// Removes the innermost entry of `owner`, wherever it is.
void leave(PyObject* owner);

/// One guard that does what all those inside that entry do. Modes are left out.
Effect guards_since(PyObject* owner);

/// Takes that entry and all inside it out of the context, for `resume` to put back.
Ref suspend(PyObject* owner);
void resume(PyObject* suspended);

void add_context_types(PyObject* module);

}  // namespace fastdispatch::python
