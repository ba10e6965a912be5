"""The mode that records a function's op calls."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._mode import Mode
from .checks import key_of, read
from .graph import Graph
from .program import Program, parameter_names
from .stack_traces import Frames, record_frames
from .stand_ins import Dimension, Shape, StandIn, Traced, number_class
from .steps import Aspect, Check, Guards, Node, Step, Value, sample_of
from .trees import is_branch, map_leaves

if TYPE_CHECKING:
    from .._op import Op


class Tracer(Mode):
    """Runs each call on the real values, and adds it to ``steps``."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._is_running = True
        self._failure: str | None = None
        self._checked: set[tuple[Value, Aspect]] = set()
        self._start = object()  # marks the place, among the guards, where the function began

    def run(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, once. Return its output with values in place of stand-ins."""
        _core.mark(self._start)
        try:
            with self:
                output = map_leaves(self.value_of, fn(*args, **kwargs))
        finally:
            self._is_running = False
            _core.leave(self._start)
        if self._failure is not None:
            raise RuntimeError(
                f"cannot trace a function that catches the error of an op ({self._failure}): "
                "a replay could not check that it fails again"
            )
        return output

    def call(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the result of a call on real values."""
        return op(*args, **kwargs)

    def dispatch(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record the call."""
        if not self._is_running:
            return NotImplemented  # in a task or a captured state that outlived the trace
        guards = _core.guards_since(self._start)
        node = Node(
            op,
            map_leaves(self.value_of, args),
            kwargs and map_leaves(self.value_of, kwargs),
            _guards=guards and Guards(*guards),
            _frames=record_frames(_RUN),
        )
        try:
            real = self.call(
                op, map_leaves(self._real_of, args), kwargs and map_leaves(self._real_of, kwargs)
            )
        except Exception as error:
            self._failure = f"{type(error).__name__} from {op.name}"
            raise
        self.steps.append(node)
        returns, writes = _facts_of(op)
        if writes:
            self._checked.clear()  # a write may change a shape
        if not returns:
            return real
        may_be_none = any(each.endswith("?") or "?[" in each for each in returns)
        if not is_branch(real):
            node._sample = sample_of(real)
            return self._result(node, real, may_be_none)
        outputs = map_leaves(lambda leaf: _Pair(Value(sample_of(leaf)), leaf), real)
        node._parts = map_leaves(lambda pair: pair.value, outputs)
        return map_leaves(lambda pair: self._result(pair.value, pair.real, may_be_none), outputs)

    def check(self, value: Value, aspect: Aspect, real: object, frames: Frames = ()) -> Any:
        """Return an aspect of a real value, which every replay must then find the same."""
        self.require_running()
        expected = read(real, aspect)
        if (value, aspect) not in self._checked:
            self._checked.add((value, aspect))
            self.steps.append(Check(value, aspect, expected, frames or record_frames(_RUN)))
        return expected

    def require_running(self) -> None:
        """Refuse to let a stand-in be used once its trace has ended."""
        if not self._is_running:
            raise RuntimeError(
                "this stand-in was kept after its trace ended. Return it from the traced "
                "function, and call the graph for real values."
            )

    def value_of(self, leaf: Any) -> Any:
        """Return what a graph holds for a leaf. That of an enclosing trace is a constant here."""
        if not isinstance(leaf, Traced):
            return _settled(leaf)
        leaf._tracer.require_running()
        return leaf._value if leaf._tracer is self else leaf

    def _real_of(self, leaf: Any) -> Any:
        return leaf._real if isinstance(leaf, Traced) and leaf._tracer is self else _settled(leaf)

    def _result(self, value: Value, real: object, may_be_none: bool) -> object:
        if may_be_none or real is None:
            self.check(value, "is_none", real)
        if real is None:
            return None
        if type(real) in (str, complex):
            return self.check(value, "value", real)  # nothing can stand in for these
        return (number_class(type(real)) or StandIn)(self, value, real)


_RUN = Tracer.run.__code__


class _Pair:
    """A leaf, where a tuple would be a branch."""

    __slots__ = ("real", "value")

    def __init__(self, value: Value, real: object) -> None:
        self.value = value
        self.real = real


def _settled(leaf: object) -> Any:
    kind = type(leaf)
    if kind is Shape:
        return tuple(iter(leaf))  # type: ignore[call-overload]
    return leaf.guard() if kind is Dimension else leaf  # type: ignore[attr-defined]


def _facts_of(op: Op[..., Any]) -> tuple[tuple[str, ...], bool]:
    """Return the types of its returns, and whether it writes. They are kept on the op."""
    facts: tuple[tuple[str, ...], bool] | None = vars(op).get("_trace_facts")
    if facts is None:
        returns = tuple(each.type for each in op.schema.returns)
        writes = any(each.is_write for each in op.schema.arguments)
        facts = vars(op)["_trace_facts"] = returns, writes
    return facts


def trace(fn: Callable[..., Any], /, *args: Any) -> Graph:
    """Run ``fn`` once, with the real kernels, and return a `Graph` of the ops that it called.

    It gets stand-ins for the arrays among ``args``, which may be nested in lists, tuples and dicts.
    Every other argument, and whatever it reads from a stand-in, becomes a check.
    """
    if not callable(fn):
        raise TypeError(f"trace takes a function, not {type(fn).__name__}")
    tracer = Tracer()
    caller = sys._getframe(1)
    here = ((caller.f_code, caller.f_lineno),)
    del caller
    arrays: set[Value] = set()

    def enter(leaf: object) -> _Pair:
        value = Value(sample_of(leaf))
        if _core.is_array(leaf):
            arrays.add(value)
            return _Pair(value, StandIn(tracer, value, leaf))
        try:
            key_of(leaf)
        except TypeError as error:
            raise TypeError(
                f"cannot trace with a {type(leaf).__name__} argument: it is no array and is not "
                "hashable, so a replay could not check it. Close over it instead."
            ) from error
        return _Pair(value, tracer.check(value, "value", leaf, here))

    entered = map_leaves(enter, args)
    inputs = map_leaves(lambda pair: pair.value, entered)
    output = tracer.run(fn, *map_leaves(lambda pair: pair.real, entered))
    name, parameters = str(getattr(fn, "__name__", "graph")), parameter_names(fn, len(args))
    return Graph(Program(name, parameters, inputs, frozenset(arrays), tuple(tracer.steps), output))
