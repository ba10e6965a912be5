"""The contents of a graph."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .steps import Node, Step, Value
from .trees import leaves


class Program(NamedTuple):
    """Steps in the order that they run. Nothing in it is changed once it is made."""

    name: str
    parameters: tuple[str, ...]  # a name for each input
    inputs: tuple[Any, ...]  # trees with a Value at each leaf
    whole: Value  # stands for the tuple of a replay's arguments
    arrays: frozenset[Value]  # those leaves that are arrays; a check pins each of the others
    steps: tuple[Step, ...]
    output: Any  # a tree of values and constants


def nodes_in(steps: Iterable[Step]) -> list[Node]:
    """Return the steps that are not checks."""
    return [step for step in steps if isinstance(step, Node)]


def values_in(tree: object) -> list[Value]:
    """Return the leaves that are not constants."""
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]


def results_of(node: Node) -> list[Value]:
    """Return the values that stand for a node's result."""
    return [node] if node._parts is None else leaves(node._parts)


def parameter_names(fn: Callable[..., Any], count: int) -> tuple[str, ...]:
    """Return the names of a function's first parameters, made up where it has none."""
    code = getattr(getattr(fn, "__wrapped__", fn), "__code__", None)
    known = code.co_varnames[hasattr(fn, "__self__") : code.co_argcount] if code else ()
    return tuple(known[i] if i < len(known) else f"arg{i}" for i in range(count))


def names_of(program: Program) -> dict[Value, str]:
    """Return a name for each value: ``x`` or ``x_0`` for inputs, and ``t0``, ``t1`` for results."""
    names: dict[Value, str] = {}
    taken = set(program.parameters)

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    for name, tree in zip(program.parameters, program.inputs, strict=True):
        for index, value in enumerate(leaves(tree)):
            names[value] = name if value is tree else fresh(f"{name}_{index}")
    names[program.whole] = fresh("args")
    first = len(names)
    for node in nodes_in(program.steps):
        for value in results_of(node):
            names[value] = fresh(f"t{len(names) - first}")
    return names
