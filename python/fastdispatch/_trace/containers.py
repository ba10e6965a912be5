"""The lists and dicts whose identity matters: those among the arguments, and those that ops write.

Any other is just its items, and a replay builds it anew for each call. One that an op writes is
*lent*: the op gets the very object, with real values in it, and the function then gets it back with
new stand-ins. In a replay a value stands for the object, and a step after the op reads its items.
"""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from .. import _core
from .actions import COPY, SAME, Action, copy_of
from .objects import Path, not_reached, owner_of
from .stand_ins import Traced
from .steps import GuardError, Node, Step, Value
from .trees import (
    branches,
    children,
    fill,
    is_branch,
    is_container,
    is_unchanged,
    rebuild,
    snapshot,
)


class _Tracked:
    def __init__(self, branch: Any) -> None:
        self.branch = branch
        self.shown = snapshot(branch)  # as the function was last given it
        self.value: Value | None = None
        self.is_lent = False
        self.is_edited = False  # by the function itself
        self.made_at = self.shown_at = 0  # how many steps there were
        # If it is the function's copy of an argument:
        self.original: Any = None
        self.path: Path = ()
        # Otherwise the steps that first make it, and what it held then:
        self.makers: list[Node] = []
        self.first: list[Any] = []  # as `_constants` gives it
        self.was_copied = False


def _holders(objects: list[Any]) -> list[int]:
    """Count the references to each, but for that of the list."""
    objects.append(object())
    *counts, baseline = map(sys.getrefcount, objects)
    objects.pop()
    return [count - baseline for count in counts]


def _own_arrays(container: Any) -> set[int]:
    """Return the identities of the constant arrays that can only be reached through it."""
    arrays = [
        each
        for each in children(container)
        if not isinstance(each, Traced) and _core.is_array(each) and owner_of(each) is each
    ]
    counts = _holders(arrays)
    return {id(each) for each, count in zip(arrays, counts, strict=True) if count == 1}


def _items(branch: Any) -> Iterator[Any]:
    """Yield what it holds, looking through tuples but not through other containers."""
    for child in children(branch):
        yield from _items(child) if is_branch(child) and not is_container(child) else (child,)


def _constants(container: Any) -> list[Any]:
    """Return its keys and items, with ``None`` for each container, which is tracked by itself."""
    keys = container if type(container) is dict else ()
    return [*keys, *(None if is_container(each) else each for each in _items(container))]


def _as_traced(container: Any, first: list[Any], _: object) -> Any:
    if not _is_as(container, first):
        raise GuardError(f"a {type(container).__name__} that the graph holds has other items now")
    return container


def _is_as(container: Any, first: list[Any]) -> bool:
    return is_unchanged(_constants(container), first)


def _follow(path: Path, inputs: tuple[Any, ...]) -> Any:
    return reduce(operator.getitem, path, inputs)


def _require_unshared(path: Path, inputs: tuple[Any, ...]) -> None:
    written = _follow(path, inputs)
    if sum(each is written for each in branches(inputs)) > 1:
        raise GuardError(f"an op writes to a {type(written).__name__} that is passed twice")


def _require_same(pair: tuple[object, object]) -> None:
    if pair[0] is not pair[1]:
        raise GuardError("an op has replaced a list or dict that it left in place in the trace")


_IS_SAME = Action(_require_same, "assert is_{}")


def _subscript(path: Path) -> str:
    return "{}" + "".join(f"[{key!r}]" for key in path)


class Containers:
    """Tracks the lists and dicts of one trace, and adds the steps that concern them."""

    def __init__(self, steps: list[Step]) -> None:
        self.inputs = Value(None)  # stands for the tuple of a replay's arguments
        self._steps = steps
        self._first_steps: list[Step] = []  # which find arguments before any op can move them
        self._tracked: dict[int, _Tracked] = {}
        self._copied: dict[int, Any] = {}
        self._results: list[tuple[Any, Any]] = []  # of the last call: each copy, and the real one
        self._shared: dict[int, Any] = {}  # copies that stand for an object with another name
        self._originals: tuple[Any, ...] = ()

    def add_inputs(self, given: Any, original: Any, path: Path = ()) -> None:
        """Track the branches of the function's copy of its arguments."""
        if path:
            tracked = self._tracked[id(given)] = _Tracked(given)
            tracked.original, tracked.path = original, path
        else:
            self._originals = original
        keys = given if type(given) is dict else range(0 if type(given) is slice else len(given))
        for key in keys:
            if is_branch(given[key]):
                self.add_inputs(given[key], original[key], (*path, key))

    def as_passed(self, tree: object) -> tuple[Value, Any] | None:
        """If it is the copy of an argument, return a value for the caller's object, and that."""
        for branch in branches(tree):
            tracked = self._tracked.get(id(branch))
            if tracked is None or tracked.is_lent or not is_unchanged(branch, tracked.shown):
                return None
        tracked = self._tracked[id(tree)]
        return self._input_value(tracked), tracked.original

    def _input_value(self, tracked: _Tracked) -> Value:
        if tracked.value is None:
            find = Action(partial(_follow, tracked.path), _subscript(tracked.path))
            tracked.value = step = find.on(self.inputs)
            self._first_steps.append(step)
        return tracked.value

    def note_copied(self, container: Any) -> None:
        """Note that a node holds the items of a container that may outlive the function."""
        if id(container) not in self._tracked:
            self._copied[id(container)] = container

    def note_result(self, copy: Any, real: Any) -> None:
        """Note that the function gets a copy of a container that a kernel may have kept."""
        self._results.append((copy, real))

    def note_shared(self, *containers: Any) -> None:
        """Note that a write to any of these would not reach all that an untraced one does."""
        self._shared.update((id(each), each) for each in containers)

    def find_shared_results(self) -> None:
        """Once their call has returned, only their kernel or each other can be holding them."""
        copies, reals = [each for each, _ in self._results], [each for _, each in self._results]
        self._results = []
        inner = Counter(id(item) for each in reals for item in _items(each))
        for copy, real, count in zip(copies, reals, _holders(reals), strict=True):
            if count > inner[id(real)]:
                self.note_shared(*filter(is_container, branches(copy)))

    def lend(self, container: Any, value_of: Callable[[Any], Any]) -> Value:
        """Return the value for a container that an op writes. ``value_of`` is for its children."""
        self.find_shared_results()
        if id(container) in self._shared:
            raise RuntimeError(
                f"cannot trace a write to a {type(container).__name__} that an op returned and "
                "that something else holds too: a replay would write to a copy"
            )
        own = _own_arrays(container)
        tracked = self._tracked.get(id(container))
        if tracked is None:
            tracked = self._tracked[id(container)] = _Tracked(container)
            tracked.was_copied = self._copied.pop(id(container), None) is not None
        elif tracked.path and not tracked.is_lent:
            check = partial(_require_unshared, tracked.path)
            check(self._originals)
            text = f"assert is_passed_once({_subscript(tracked.path)})"
            self._first_steps.append(Action(check, text).on(self.inputs))
            self._input_value(tracked)
        tracked.is_lent = True
        # Each replay gets its own copy of an array that the function made just to put it here.
        copies = {
            id(each): COPY.on(copy_of(each)) for each in children(container) if id(each) in own
        }
        values = [copies.get(id(each)) or value_of(each) for each in children(container)]
        is_edited = not is_unchanged(container, tracked.shown)
        tracked.is_edited |= is_edited
        inner = (self._tracked[id(each)] for each in _items(container) if is_container(each))
        is_stale = any(each.made_at > tracked.shown_at for each in inner)
        if tracked.value is None or is_edited or is_stale:
            makers = [*copies.values(), SAME.on(rebuild(container, *values))]
            if tracked.value is None:
                tracked.makers = makers
                tracked.first = _constants(container)
            self._steps += makers
            tracked.value, tracked.made_at = makers[-1], len(self._steps)
        return tracked.value

    def adopt(self, container: Any, found: Value) -> bool:
        """Note where an op left a container. Return whether it is one that the op brought."""
        tracked = self._tracked.get(id(container))
        if tracked is not None:
            self._steps.append(_IS_SAME.on((tracked.value, found)))
            return False
        tracked = self._tracked[id(container)] = _Tracked(container)
        tracked.value, tracked.is_lent = found, True
        return True

    def take_back(self, container: Any, receive: Callable[[Any], tuple[Any, Any]]) -> None:
        """Put stand-ins in a lent container. ``receive`` gives a child's values and stand-ins."""
        tracked = self._tracked[id(container)]
        step = SAME.on(tracked.value)
        self._steps.append(step)
        pairs = [receive(each) for each in children(container)]
        step._parts = rebuild(container, *(value for value, _ in pairs))
        fill(container, rebuild(container, *(shown for _, shown in pairs)))
        tracked.shown, tracked.shown_at = snapshot(container), len(self._steps)

    def note_edits(self) -> None:
        """Note what the function has changed since it was last shown it."""
        for tracked in self._tracked.values():
            tracked.is_edited |= not is_unchanged(tracked.branch, tracked.shown)

    def restore(self, real_of: Callable[[Any], Any]) -> None:
        """Put real values in all that was lent, and in the caller's own. It can be repeated."""
        real = partial(self._restored, real_of)
        for tracked in self._tracked.values():
            if tracked.is_lent and not (tracked.path and tracked.is_edited):
                source = rebuild(tracked.branch, *map(real, children(tracked.branch)))
                fill(tracked.original if tracked.path else tracked.branch, source)

    def _restored(self, real_of: Callable[[Any], Any], tree: Any) -> Any:
        if not is_branch(tree):
            return real_of(tree)
        if not is_container(tree):
            return rebuild(tree, *(self._restored(real_of, each) for each in children(tree)))
        tracked = self._tracked.get(id(tree))
        return tracked.original if tracked and tracked.path else tree

    def settle(self, *roots: object) -> list[Any]:
        """Complete the steps. Return what ops took out of containers that outlive the function."""
        outside = self._outside(roots)
        # Their stand-ins would keep the trace's arrays alive.
        self._tracked, self._copied, self._shared, self._results = {}, {}, {}, []
        moved, dropped = [], set[Step]()
        for tracked in outside:
            held_stand_in = any(isinstance(each, Traced) for each in tracked.first)
            if tracked.is_edited or held_stand_in:
                where = "among its arguments" if tracked.path else "that outlives it"
                raise RuntimeError(
                    f"cannot trace a function that changes a list or dict {where}: a replay would "
                    "not change it. Return a new one, or make the change with an op."
                )
            if tracked.makers:
                moved += self._share(tracked)
                dropped.update(tracked.makers[:-1])
        if self._first_steps or dropped:
            kept = (step for step in self._steps if type(step) is not Node or step not in dropped)
            self._steps[:] = [*self._first_steps, *kept]
        return moved

    def _share(self, tracked: _Tracked) -> list[Any]:
        """Make every replay use the container itself."""
        container, kept = tracked.branch, set(map(id, _constants(tracked.branch)))
        if tracked.was_copied and not _is_as(container, tracked.first):
            raise RuntimeError(
                f"cannot trace a function in which one op reads a {type(container).__name__} from "
                "outside it, and a later one changes it. Pass it as an argument."
            )
        name = f"<constant {type(container).__name__}>"
        # A node that holds its items is right only for as long as they stay.
        get = partial(_as_traced, container, tracked.first) if tracked.was_copied else None
        tracked.makers[-1].args = Action(get or (lambda _: container), name), None
        return [each for each in tracked.first if id(each) not in kept]

    def _outside(self, roots: tuple[object, ...]) -> list[_Tracked]:
        """Return the containers that the function did not make for itself."""
        every = list(self._tracked.values())
        for tracked in every:
            tracked.shown = []
        inner = Counter(id(item) for each in every for item in _items(each.branch))
        made = [each.branch for each in every if each.makers]
        counts = _holders(made)
        held = [each for each, n in zip(made, counts, strict=True) if n > inner[id(each)] + 1]
        for each in not_reached(held, *roots):
            raise RuntimeError(
                f"cannot trace a function in which an op writes to a {type(each).__name__} that "
                "something else holds on to: a replay could not tell whether to make a new one. "
                "Pass it as an argument."
            )
        tops = [*held, *(each.branch for each in every if each.path and each.is_lent)]
        within = {id(branch) for top in tops for branch in branches(top)}
        return [each for each in every if each.path or id(each.branch) in within]
