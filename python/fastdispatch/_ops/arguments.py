"""A call's values, each beside its parameter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._core import Argument
from .op import Op


def by_parameter(
    op: Op[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[Argument, Any]]:
    """Pair up a call that binds. Each of ``*args`` and ``**kwargs`` is a pair of its own."""
    parameters, named = op.schema.arguments, len(op._shape.positional)
    for index, value in enumerate(args):
        yield parameters[min(index, named)], value
    by_name = {each.name: each for each in parameters[op._shape.positional_only :]}
    for name, value in kwargs.items():
        yield by_name.get(name, parameters[-1]), value


def inspected(op: Op[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return the objects that dispatch inspects."""
    found: list[Any] = []
    op.map_arguments(found.append, args, kwargs)
    return found


def leaves(value: object) -> list[Any]:
    """Return what lists, tuples and dicts hold, at any depth. Any other value is its own leaf."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]
