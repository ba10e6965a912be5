"""Checking that a kernel does what its op's schema says."""

import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import _core
from ._base.symbolic import SymBool, SymFloat, SymInt
from ._opcheck.arrays import (
    Contents,
    copy_of,
    difference_of,
    fields_of,
    is_a,
    is_array,
    share_memory,
)
from ._ops.arguments import by_parameter, defaults_of, leaves
from ._ops.op import Op

__all__ = ["opcheck"]

_Pairs = list[tuple[_core.Argument, Any]]

_CLASSES: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (numbers.Integral,),
    "float": (numbers.Real,),
    "complex": (numbers.Complex,),
    "Scalar": (numbers.Complex,),
    "str": (str,),
    "SymBool": (bool, SymBool),
    "SymInt": (numbers.Integral, SymInt),
    "SymFloat": (numbers.Real, SymFloat),
}


def opcheck(
    op: Op[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
) -> None:
    """Call the op on copies of the arguments, and raise `AssertionError` if its kernel is wrong.

    A kernel is wrong if it writes to an argument or returns an alias that the schema does not
    declare, lacks a declared alias, or returns the wrong number or types of values. ``reference``
    is called on copies of its own, and must agree on the results and on what is written.
    """
    if not isinstance(op, Op):
        raise TypeError(f"opcheck takes an op, not {type(op).__name__}")
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a tuple, as in (x,), not {type(args).__name__}")
    if reference is not None and not callable(reference):
        raise TypeError(f"reference must be callable, not {type(reference).__name__}")
    given = tuple(args), dict(kwargs or {})
    own_args, own_kwargs = copy_of(given, _kept_defaults(op))
    explanation = op.explain(*own_args, **own_kwargs)  # which also refuses a bad call
    arguments = by_parameter(op, own_args, own_kwargs)
    before = [_freeze(value) for _, value in arguments]

    out = op(*own_args, **own_kwargs)

    faults = list(_wrong_returns(op, arguments, out))
    if not faults and not _core.is_from_function(op):
        faults += _wrong_aliases(op, arguments, out)
    if not faults and reference is not None:
        faults += _disagreements(op, arguments, out, reference, copy_of(given, {}))
    faults += _undeclared_writes(arguments, before)
    if faults:
        listed = "".join(f"- {each}\n" for each in faults)
        raise AssertionError(f"opcheck of {op.schema} failed:\n{listed}\n{explanation}")


def _kept_defaults(op: Op[..., Any]) -> dict[int, Any]:
    """A kernel that lacks a parameter would decline a copy of its default, and go unchecked."""
    parameters = op.schema.arguments
    return {id(each): each for i, each in defaults_of(op).items() if not parameters[i].is_write}


def _freeze(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Return what a value holds now, safe from later writes."""
    if id(value) in within:
        return ...
    within = *within, id(value)
    if isinstance(value, list | tuple):
        return [_freeze(each, within) for each in value]
    if (items := value if isinstance(value, dict) else fields_of(value)) is not None:
        return {name: _freeze(each, within) for name, each in items.items()}
    if isinstance(value, set):
        return set(value)
    return Contents(value) if is_array(value) else value


def _difference(found: Any, expected: Any, *, exact: bool) -> str:
    """Say how two frozen values differ, or return nothing."""
    if found is expected:
        return ""
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        found, expected = [found[name] for name in expected], list(expected.values())
    if isinstance(found, list) and isinstance(expected, list):
        if len(found) != len(expected):
            return f"{len(found)} items instead of {len(expected)}"
        texts = (_difference(*pair, exact=exact) for pair in zip(found, expected, strict=True))
        return next((f"item {i}: {text}" for i, text in enumerate(texts) if text), "")
    if all(isinstance(each, Contents | numbers.Complex) for each in (found, expected)):
        return difference_of(found, expected, exact=exact)
    return "" if found == expected else f"{found!r} instead of {expected!r}"


def _undeclared_writes(arguments: _Pairs, before: list[Any]) -> Iterator[str]:
    written = {id(each) for p, value in arguments if p.is_write for each in leaves(value)}
    for (parameter, value), old in zip(arguments, before, strict=True):
        if parameter.is_write or any(id(each) in written for each in _arrays(value)):
            continue
        if difference := _difference(_freeze(value), old, exact=True):
            yield f"undeclared write to {parameter.name!r}: {difference}"


def _arrays(value: Any) -> list[Any]:
    return [each for each in leaves(value) if is_array(each)]


def _results(op: Op[..., Any], out: Any) -> _Pairs:
    returns = op.schema.returns
    return list(zip(returns, [out] if len(returns) == 1 else out or (), strict=True))


def _wrong_returns(op: Op[..., Any], arguments: _Pairs, out: Any) -> Iterator[str]:
    count, came = len(op.schema.returns), type(out).__name__
    if count == 0 and out is not None:
        yield f"wrong number of returns: expected None, got {came}"
    elif count > 1 and not (isinstance(out, tuple | list) and len(out) == count):
        came = str(len(out)) if isinstance(out, tuple | list) else f"one {came}"
        yield f"wrong number of returns: expected {count}, got {came}"
    else:
        # For a function, Tensor also stands for no annotation. With no array in, none is due out.
        is_loose = _core.is_from_function(op)
        needs_array = not is_loose and bool(_arrays([value for _, value in arguments]))
        for index, (declared, value) in enumerate(_results(op, out)):
            if is_loose and declared.type == "Tensor":
                continue
            if not _fits(declared.type, value, needs_array):
                came = type(value).__name__
                yield f"wrong type of return {index}: expected {declared.type}, got {came}"


def _fits(kind: str, value: Any, needs_array: bool) -> bool:
    if kind.endswith("?"):
        return value is None or _fits(kind[:-1], value, needs_array)
    if kind.endswith("]"):
        item = kind.rpartition("[")[0]
        return isinstance(value, list | tuple) and all(_fits(item, v, needs_array) for v in value)
    if kind == "Tensor":
        is_wrapper = hasattr(type(value), "__fastdispatch__")
        return is_array(value) or is_wrapper if needs_array else value is not None
    if is_a(value, "numpy", "bool_"):
        value = bool(value)
    return isinstance(value, _CLASSES.get(kind, object))


def _may_alias(first: _core.Argument, second: _core.Argument) -> bool:
    ours, theirs = set(first.alias_sets), set(second.alias_sets)
    return bool(ours & theirs) or "*" in ours


def _wrong_aliases(op: Op[..., Any], arguments: _Pairs, out: Any) -> Iterator[str]:
    results = _results(op, out)
    for index, (declared, value) in enumerate(results):
        sources = [(p, each) for p, held in arguments for each in _arrays(held)]
        allowed = [(p, each) for p, each in sources if _may_alias(declared, p)]
        for result in _arrays(value):
            for parameter, array in sources:
                if all(array is not each for _, each in allowed) and share_memory(result, array):
                    yield f"undeclared alias: return {index} shares memory with {parameter.name!r}"
            is_due = allowed and "*" not in declared.alias_sets
            if is_due and all(share_memory(result, each) is False for _, each in allowed):
                name = allowed[0][0].name
                yield f"missing alias: return {index} shares no memory with {name!r}"
    for (i, (first, ours)), (j, (second, theirs)) in itertools.combinations(enumerate(results), 2):
        pairs = itertools.product(_arrays(ours), _arrays(theirs))
        if not (first.alias_sets and second.alias_sets) and any(share_memory(*p) for p in pairs):
            yield f"undeclared alias: returns {i} and {j} share memory"


def _disagreements(
    op: Op[..., Any],
    arguments: _Pairs,
    out: Any,
    reference: Callable[..., Any],
    call: tuple[tuple[Any, ...], dict[str, Any]],
) -> Iterator[str]:
    args, kwargs = call
    expected = reference(*args, **kwargs)
    compared = [("the result", out, expected)] if op.schema.returns else []
    for (parameter, ours), (_, theirs) in zip(arguments, by_parameter(op, *call), strict=True):
        if parameter.is_write:
            compared.append((repr(parameter.name), ours, theirs))
    for what, ours, theirs in compared:
        if difference := _difference(_freeze(ours), _freeze(theirs), exact=False):
            yield f"{what} disagrees with the reference: {difference}"
