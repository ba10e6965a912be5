#include "python/guards/guard_list.h"

#include <algorithm>
#include <vector>

#include "core/base/text.h"
#include "fastdispatch/errors.h"
#include "python/runtime/definitions.h"

namespace fastdispatch::python {
namespace {

using detail::kBackendMask;
using detail::kLayerMask;

/// A link of an immutable list, innermost first, so that a task can share the one it was made
/// under.
struct Entry {
  PyObject ob_base;
  Entry* outer;     // strong
  PyObject* owner;  // strong
  Effect effect;
  std::uint64_t serial;
  Word revived;          // the layers that it turned back on inside their handlers
  detail::Guards total;  // of this entry and all outside it
  ModeEntry as_mode;
  const ModeEntry* innermost_mode;
};

constinit PyTypeObject* entry_type = nullptr;
constinit std::atomic<std::uint64_t> last_serial{0};

Entry* as_entry(PyObject* object) noexcept { return reinterpret_cast<Entry*>(object); }

detail::Guards total_of(const Entry* entry) noexcept {
  return entry != nullptr ? entry->total : detail::Guards{};
}

/// The caller holds the old list, so that no finaliser runs before the change is complete.
void set_innermost(Ref list, ThreadState& state) {
  ContextCell& cell = write_cell();
  state.python = cell.guards = total_of(as_entry(list.get()));
  Ref::steal(std::exchange(cell.entries, list.release()));
}

Ref link(PyObject* list, PyObject* owner, const Effect& effect, std::uint64_t serial,
         Word revived) {
  Ref object = Ref::checked(as_object(PyObject_GC_New(Entry, entry_type)));
  Entry& entry = *as_entry(object.get());
  entry.outer = as_entry(list);
  Py_XINCREF(entry.outer);
  entry.owner = Py_NewRef(owner);
  entry.effect = effect;
  entry.serial = serial;
  entry.revived = revived;
  detail::Guards& total = entry.total = total_of(effect.replaces ? nullptr : entry.outer);
  if ((effect.included & kBackendMask) != 0) {
    total.included &= ~kBackendMask;
    total.backend_serial = serial;
  }
  total.included = (total.included | effect.included) & ~effect.excluded;
  total.excluded = (total.excluded & ~effect.included) | effect.excluded;
  entry.as_mode = {owner, serial, effect.replaces ? nullptr : innermost_mode(list)};
  entry.innermost_mode =
      (effect.included & detail::kModes) != 0 ? &entry.as_mode : entry.as_mode.outer;
  PyObject_GC_Track(object.get());
  return object;
}

Ref outer_of(const Entry& entry) noexcept { return Ref::share(as_object(entry.outer)); }

/// The innermost entry of `owner`. Those inside it go into `inner`, outermost first.
Entry& find_entry(PyObject* list, PyObject* owner, std::vector<PyObject*>& inner) {
  Entry* entry = as_entry(list);
  for (; entry != nullptr && entry->owner != owner; entry = entry->outer)
    inner.push_back(as_object(entry));
  if (entry == nullptr) {
    throw Error(detail::concat("this ", type_name_of(owner), " cannot be left: it was not entered ",
                               "in this thread or task"));
  }
  std::reverse(inner.begin(), inner.end());
  return *entry;
}

/// For when the include that had turned running layers back on is left.
void turn_off_again(ThreadState& state, Word revived) noexcept {
  state.handlers.off |= revived & state.handlers.running;
}

/// Modes and states leave from a Python method, whose call into this module can hit the recursion
/// limit although the entering one, once specialised, did not. That would leave them on for good.
void require_room_to_leave() {
  if (Py_EnterRecursiveCall(" while entering a mode or state") != 0) throw_python_error();
  Py_LeaveRecursiveCall();
}

}  // namespace

const ModeEntry* innermost_mode(PyObject* entries) noexcept {
  const Entry* const entry = as_entry(entries);
  return entry != nullptr ? entry->innermost_mode : nullptr;
}

void enter(PyObject* owner, const Effect& effect) {
  if (effect.replaces || (effect.included & detail::kModes) != 0) require_room_to_leave();
  ThreadState& state = synced_state();
  const CollectorPause pause;
  const Word wanted_on = effect.replaces ? kLayerMask : effect.included & kLayerMask;
  const Word revived = state.handlers.off & wanted_on;
  // Layers need no serial, and threads would fight over the counter.
  const std::uint64_t serial = (effect.included & ~kLayerMask) != 0 ? ++last_serial : 0;
  set_innermost(link(read_cell().entries, owner, effect, serial, revived), state);
  state.handlers.off &= ~revived;
}

void leave(PyObject* owner) {
  ThreadState& state = synced_state();
  const Ref before = current_entries();
  const CollectorPause pause;
  std::vector<PyObject*> inner;
  const Entry& left = find_entry(before.get(), owner, inner);
  Word revived = left.revived;
  Ref list = outer_of(left);
  for (PyObject* object : inner) {
    const Entry& kept = *as_entry(object);
    const Word inherited = revived & kept.effect.included;
    revived &= ~inherited;
    list = link(list.get(), kept.owner, kept.effect, kept.serial, kept.revived | inherited);
  }
  set_innermost(std::move(list), state);
  turn_off_again(state, revived);
}

Effect guards_since(PyObject* owner) {
  const Ref entries = current_entries();
  Effect sum;
  for (const Entry* entry = as_entry(entries.get());
       entry != nullptr && entry->owner != owner && !sum.replaces; entry = entry->outer) {
    const Word settled = sum.included | sum.excluded | detail::kModes |
                         ((sum.included & kBackendMask) != 0 ? kBackendMask : 0);
    sum.included |= entry->effect.included & ~settled;
    sum.excluded |= entry->effect.excluded & ~settled;
    sum.replaces = entry->effect.replaces;
  }
  return sum;
}

Ref suspend(PyObject* owner) {
  ThreadState& state = synced_state();
  const Ref before = current_entries();
  const CollectorPause pause;
  std::vector<PyObject*> taken;
  Entry& outermost = find_entry(before.get(), owner, taken);
  taken.insert(taken.begin(), as_object(&outermost));
  Ref suspended = python::make_tuple(taken);
  set_innermost(outer_of(outermost), state);
  for (PyObject* object : taken) turn_off_again(state, as_entry(object)->revived);
  return suspended;
}

void resume(PyObject* suspended) {
  for (PyObject* object : items_of(suspended)) {
    if (Py_IS_TYPE(object, entry_type)) enter(as_entry(object)->owner, as_entry(object)->effect);
  }
}

void add_entry_type(PyObject* module) {
  entry_type =
      add_holder_type<Entry, &Entry::outer, &Entry::owner>(module, "fastdispatch._core.Entry");
}

}  // namespace fastdispatch::python
