"""The mode that records a function's op calls."""

import operator
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import _core
from .._ops.mode import Mode
from .._ops.op import Op
from .checks import key_of, read
from .effects import effects_of, map_call
from .program import Program, parameter_names
from .stack_traces import Frames, record_frames
from .stand_ins import Dimension, Shape, StandIn, Traced, hides_stand_in, innermost, number_class
from .steps import Aspect, Check, Guards, Node, Step, Value, sample_of
from .trees import check_size, is_branch, leaves, leaves_as_in, map_leaves


class Tracer(Mode):
    """Runs each call on the real values, and adds it to ``steps``."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._is_running = True
        self._is_in_call = False
        self._thread = threading.get_ident()
        self.failure: str | None = None  # the last error that a replay would not repeat
        # A write may change a shape, so each check belongs to a "moment": the time between two
        # writes, named by how many steps there were when it began.
        self._moment = 0
        self._checked: set[tuple[int, Value, Aspect]] = set()
        self._late: list[tuple[int, Check]] = []  # of past moments, with their places in steps
        self._first_write_after: dict[int, int] = {}
        self._outermost: FrameType | None = None  # only while the function runs
        self._start = object()  # marks the place, among the guards, where the function began

    def run(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, once. Return its output with values in place of stand-ins."""
        given = map_leaves(lambda leaf: leaf, args)
        _core.mark(self._start)
        self._outermost = sys._getframe()
        try:
            with self:
                output = map_leaves(self.value_of, fn(*args, **kwargs))
        finally:
            self._is_running = False
            self._outermost = None
            _core.leave(self._start)
        if self.failure is not None:
            raise RuntimeError(
                f"cannot trace a function that catches this error ({self.failure}): "
                "a replay could not check that it fails again"
            )
        kept = leaves_as_in(given, args)
        if kept is None or any(map(operator.is_not, kept, leaves(given))):
            raise RuntimeError(
                "cannot trace a function that changes a list or dict among its arguments: a "
                "replay would not change it. Return a new one."
            )
        if hides_stand_in(output, self):
            raise TypeError(
                "cannot trace a function that returns a stand-in inside another object. Return "
                "it in a list, a tuple, a named tuple or the values of a dict."
            )
        for place, check in sorted(self._late, key=operator.itemgetter(0), reverse=True):
            self.steps.insert(place, check)
        return output

    def call(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the result of a call on real values."""
        return op(*args, **kwargs)

    def dispatch(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record the call."""
        if not self._is_running:
            return NotImplemented  # in a task or a captured state that outlived the trace
        if threading.get_ident() != self._thread:
            return NotImplemented  # another thread's calls have no order with the traced ones
        if self._is_in_call:
            return NotImplemented  # a kernel makes it, in a greenlet or context of its own
        guards = _core.guards_since(self._start)
        traced_args, traced_kwargs = map_call(self.value_of, op, args, kwargs)
        node = Node(
            op,
            traced_args,
            traced_kwargs,
            _guards=guards and Guards(*guards),
            _frames=record_frames(self._outermost),
        )
        try:
            self._is_in_call = True
            real = self.call(op, *map_call(self._real_of, op, args, kwargs))
        except Exception as error:
            self.failure = f"{type(error).__name__} from {op.name}"
            raise
        finally:
            self._is_in_call = False
        self.steps.append(node)
        effects = effects_of(op)
        if effects.written:
            self._first_write_after[self._moment] = len(self.steps) - 1
            self._moment = len(self.steps)
        if not effects.returns:
            return real
        may_be_none = effects.may_return_none
        if not is_branch(real):
            node._sample = sample_of(innermost(real))
            return self._result(node, real, may_be_none)
        outputs = map_leaves(lambda leaf: _Pair(Value(sample_of(innermost(leaf))), leaf), real)
        node._parts = map_leaves(lambda pair: pair.value, outputs)
        return map_leaves(lambda pair: self._result(pair.value, pair.real, may_be_none), outputs)

    def check(self, value: Value, aspect: Aspect, real: object, frames: Frames = ()) -> Any:
        """Return an aspect of a real value, which every replay must then find the same."""
        self.require_running()
        expected = read(real, aspect)
        self.check_as_of(self._moment, value, aspect, expected, frames)
        return expected

    def now(self) -> int:
        """Return a number that changes with each write, since a write may change a shape."""
        return self._moment

    def check_as_of(
        self, moment: int, value: Value, aspect: Aspect, expected: object, frames: Frames = ()
    ) -> None:
        """Add a check, ahead of any write that came after that moment."""
        self.require_running()
        if (moment, value, aspect) in self._checked:
            return
        self._checked.add((moment, value, aspect))
        check = Check(value, aspect, expected, frames or record_frames(self._outermost))
        if moment == self._moment:
            self.steps.append(check)
        else:
            self._late.append((self._first_write_after[moment], check))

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
        kind: type = type(innermost(real))
        return (number_class(kind) or StandIn)(self, value, real)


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


def record(fn: Callable[..., Any], args: tuple[Any, ...], here: Frames) -> Program:
    """Run the function on stand-ins. The checks of its other arguments are placed at ``here``."""
    check_size(args)
    tracer = Tracer()
    arrays: set[Value] = set()

    def enter(leaf: object) -> _Pair:
        value = Value(sample_of(innermost(leaf)))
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
    return Program(name, parameters, inputs, frozenset(arrays), tuple(tracer.steps), output)
