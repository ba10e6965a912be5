"""Takes a call apart into what the graph holds and what the kernel gets, and its result too."""

from functools import partial
from typing import Any, Protocol

from .. import _core
from .._ops.arguments import by_index
from .._ops.op import Op
from .constants import Constants
from .containers import Containers
from .effects import Effects, is_default
from .objects import is_scalar
from .stand_ins import Traced, hides_stand_in, innermost
from .steps import Value, sample_of
from .trees import (
    MAX_DEPTH,
    children,
    fill,
    is_branch,
    is_container,
    is_unchanged,
    leaves,
    leaves_as_in,
    rebuild,
    refuse_depth,
    snapshot,
)

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Trace(Protocol):
    """What a call needs of its trace. `Tracer` implements it, and explains each member."""

    containers: Containers
    constants: Constants
    has_data: bool

    def value_of(self, leaf: Any) -> Any: ...
    def real_of(self, leaf: Any) -> Any: ...
    def result(self, value: Value, real: object, may_be_none: bool) -> object: ...


class TracedCall:
    """One call that has more to it than stand-ins and scalars."""

    def __init__(self, trace: Trace, op: Op[..., Any], effects: Effects) -> None:
        self._trace, self._op, self._effects = trace, op, effects
        self._lent: dict[int, tuple[Any, Value]] = {}
        self._copies: dict[int, tuple[Any, list[Any], Any]] = {}  # with its items and its source
        self._objects: list[object] = []  # constants that are no arrays
        self._written: list[Any] = []
        self._to_take_back: list[Any] = []

    def take_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[_Arguments]:
        """Return the arguments as a node holds them, and as the kernel gets them."""
        op, effects = self._op, self._effects
        given = list(by_index(op, args, kwargs))
        # A container that the op writes is lent in every parameter that has it.
        lent = {
            position: self._value(tree, lends=True)
            for position, (index, tree) in enumerate(given)
            if index in effects.lent and not is_default(op, index, tree)
        }
        values, reals = [], []
        for position, (index, tree) in enumerate(given):
            whole = None if position in lent else self._whole(index, tree)
            value, real = whole or (
                lent[position] if position in lent else self._value(tree, lends=False),
                self._real(tree),
            )
            values.append(value)
            reals.append(real)
            if whole is None and index in effects.written:
                self._written.append(real)
        if self._objects:
            self._trace.constants.before_call(self._objects, not effects.is_pure)
        for container, _ in self._lent.values():
            fill(container, rebuild(container, *map(self._real, children(container))))
            self._to_take_back.append(container)
        return [
            (tuple(each[: len(args)]), dict(zip(kwargs, each[len(args) :], strict=True)))
            for each in (values, reals)
        ]

    def _whole(self, index: int, tree: Any) -> tuple[Any, Any] | None:
        """Keep what may be the default: a kernel that lacks the parameter declines a copy of it."""
        default = self._effects.defaults.get(index)
        if not is_branch(default) or not is_branch(tree):
            return None
        if tree is default:
            return None if any(isinstance(each, Traced) for each in leaves(tree)) else (tree, tree)
        if not self._trace.has_data or leaves_as_in(default, tree) is None:
            return None
        return self._trace.containers.as_passed(tree)

    def _value(self, tree: Any, lends: bool, depth: int = 0) -> Any:
        if not is_branch(tree):
            return self._leaf_value(tree)
        if id(tree) in self._lent:
            return self._lent[id(tree)][1]
        if depth == MAX_DEPTH:
            refuse_depth()
        value_of = partial(self._value, lends=lends, depth=depth + 1)
        if lends and is_container(tree):
            if not self._trace.has_data:
                raise TypeError("what an op puts in a list or dict depends on the data")
            value = self._trace.containers.lend(tree, value_of)
            self._lent[id(tree)] = tree, value
            return value
        values = list(map(value_of, children(tree)))
        if is_container(tree) and not any(isinstance(each, Traced) for each in leaves(tree)):
            self._trace.containers.note_copied(tree)
        return rebuild(tree, *values)

    def _leaf_value(self, leaf: Any) -> Any:
        value = self._trace.value_of(leaf)
        if value is not leaf or isinstance(leaf, Traced) or is_scalar(leaf):
            return value
        constants = self._trace.constants
        if constants.see(leaf) and hides_stand_in(leaf, self._trace):
            raise TypeError(
                f"cannot trace a call of {self._op.name} with a stand-in inside a "
                f"{type(leaf).__name__}. Pass it in a list, a tuple, a named tuple or a dict."
            )
        if not _core.is_array(leaf):
            self._objects.append(leaf)
        return leaf

    def _real(self, tree: Any) -> Any:
        if not is_branch(tree):
            return self._trace.real_of(tree)
        if id(tree) in self._lent:
            return tree
        real = rebuild(tree, *map(self._real, children(tree)))
        if is_container(real):
            self._copies[id(real)] = real, snapshot(real), tree
        return real

    def note_writes(self) -> None:
        """Find out what the kernel changed."""
        for copy, before, _ in self._copies.values():
            if not is_unchanged(copy, before):
                raise RuntimeError(
                    f"cannot trace {self._op.name}: it changes a {type(copy).__name__} that it "
                    "does not declare it writes. Use mutates=, or Any(a!) in its schema."
                )
        constants = self._trace.constants
        written, is_random = leaves(tuple(self._written)), self._effects.is_random
        # A random op changes the generator that it is given, and no schema says so.
        generators = [each for each in self._objects if is_random and not callable(each)]
        for leaf in (*written, *generators):
            constants.note_write(leaf)
        constants.after_call(self._objects, written, is_random)

    def receive(self, real: object) -> tuple[Any, Any]:
        """Give the lent containers stand-ins. Return a nested result's values and stand-ins."""
        self._trace.containers.find_shared_results()
        out = self._split(real, adopts=False) if is_branch(real) else (None, None)
        for container in self._to_take_back:
            self._trace.containers.take_back(container, partial(self._split, adopts=True))
        return out

    def _split(self, tree: Any, adopts: bool, depth: int = 0) -> tuple[Any, Any]:
        if is_container(tree) and (adopts or id(tree) in self._lent):
            value = Value(sample_of(tree))
            if self._trace.containers.adopt(tree, value):
                self._to_take_back.append(tree)
            return value, tree
        if not is_branch(tree):
            value = Value(sample_of(innermost(tree)))
            may_be_none = self._effects.may_return_none and not adopts
            return value, self._trace.result(value, tree, may_be_none)
        if depth == MAX_DEPTH:
            refuse_depth()
        pairs = [self._split(child, adopts, depth + 1) for child in children(tree)]
        values, shown = zip(*pairs, strict=True) if pairs else ((), ())
        copy = rebuild(tree, *shown)
        if id(tree) in self._copies:  # the op returned its argument
            self._trace.containers.note_shared(copy, self._copies[id(tree)][2])
        elif is_container(tree) and self._effects.is_loose:
            self._trace.containers.note_result(copy, tree)
        return rebuild(tree, *values), copy
