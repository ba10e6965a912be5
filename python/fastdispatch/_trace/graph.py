"""`trace`, and the graph that it returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, final

from .._base.origin import caller_frame
from .._ops.op import Op
from .dot import notebook_view, to_dot
from .printing import Printer
from .program import Program, nodes_in
from .replay import Replay
from .steps import Node
from .tracer import record


@final
class Graph:
    """The ops that a function called, in order. `trace` makes one, and it never changes."""

    __module__ = "fastdispatch"

    def __init__(self, program: Program, /) -> None:
        self._program = program

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """One for each call."""
        return tuple(nodes_in(self._program.steps))

    @cached_property
    def _run(self) -> Callable[[tuple[Any, ...]], Any]:
        return Replay(self._program).run

    def __call__(self, *args: Any) -> Any:
        """Replay it, on arrays of any backend. A check that fails raises `GuardError`."""
        return self._run(args)

    def to_dot(self) -> str:
        """Return a picture of its data flow, in Graphviz's DOT language."""
        return to_dot(self._program)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return notebook_view(self._program)

    def __str__(self) -> str:
        return "\n".join(Printer(self._program).lines())

    def simplify(self) -> Graph:
        """Return a graph without dead and repeated nodes.

        Writes, checks, ops that return nothing and ``nondeterministic`` ones all stay.
        """
        from .simplify import simplify

        return Graph(simplify(self._program))

    def decompose(self, *ops: Op[..., Any]) -> Graph:
        """Return a graph with these ops' default kernels inlined, where they can be traced."""
        from .decompose import decompose

        return Graph(decompose(self._program, ops))

    def __repr__(self) -> str:
        return f"<graph of {self._program.name}: {len(self.nodes)} nodes>"


def trace(fn: Callable[..., Any], /, *args: Any) -> Graph:
    """Run ``fn`` once, with the real kernels, and return a `Graph` of the ops that it called.

    It gets stand-ins for the arrays among ``args``, which may be nested in lists, tuples and dicts.
    Every other argument, and whatever it reads from a stand-in, becomes a check.
    """
    if not callable(fn):
        raise TypeError(f"trace takes a function, not {type(fn).__name__}")
    caller = caller_frame()
    here = ((caller.f_code, caller.f_lineno),)
    del caller
    return Graph(record(fn, args, here))
