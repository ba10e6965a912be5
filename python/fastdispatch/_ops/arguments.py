"""A call's values, each beside its parameter."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import _core
from .op import Op


def by_index(
    op: Op[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[int, Any]]:
    """Pair each value with its parameter's index, which ``*args`` and ``**kwargs`` repeat."""
    indices = _core.parameters_of(op, len(args), tuple(kwargs))
    return zip(indices, (*args, *kwargs.values()), strict=True)


def by_parameter(
    op: Op[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[_core.Argument, Any]]:
    """Pair each value with its parameter."""
    parameters = op.schema.arguments
    return [(parameters[index], value) for index, value in by_index(op, args, kwargs)]


def defaults_of(op: Op[..., Any]) -> dict[int, Any]:
    """Return the default objects by index. The schema of an op from a function lacks them."""
    if not _core.is_from_function(op):
        return {i: each.default for i, each in enumerate(op.schema.arguments) if each.has_default}
    parameters = enumerate(vars(op)["__signature__"].parameters.values())
    return {i: each.default for i, each in parameters if each.default is not each.empty}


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
