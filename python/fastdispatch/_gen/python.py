"""Lays out the typed Python module.

Each ``def`` only lends its signature to type checkers. Its decorator puts the op itself in its
place, so the module adds nothing to a call.
"""

from collections.abc import Container, Sequence

from . import names
from .model import Entry, unwrap

_HEAD = '''\
"""The ops of the namespace {namespace}."""

from __future__ import annotations as _fd_annotations

import builtins as _fd_builtins
import pathlib as _fd_pathlib
import typing as _fd_typing

import fastdispatch as _fd_package

{load}__all__ = [{exported}]

_fd_parameters = _fd_typing.ParamSpec("_fd_parameters")
_fd_result = _fd_typing.TypeVar("_fd_result")


def _fd_op(
    name: _fd_builtins.str,
) -> _fd_typing.Callable[
    [_fd_typing.Callable[_fd_parameters, _fd_result]], _fd_package.Op[_fd_parameters, _fd_result]
]:
    op: _fd_typing.Any = _fd_package.ops[name]
    return lambda signature: op
'''

_ANY = "_fd_typing.Any"
_BUILTINS = {
    "bool": "bool",
    "SymBool": "bool",
    "int": "int",
    "SymInt": "int",
    "float": "float",
    "SymFloat": "float",
    "complex": "complex",
    "Scalar": "complex",
    "str": "str",
}
_ACCEPTED = {
    "int": "_fd_typing.SupportsIndex",
    "SymInt": "_fd_typing.SupportsIndex | _fd_package.SymInt",
}


def _builtin(name: str, shadowed: Container[str]) -> str:
    return f"_fd_builtins.{name}" if name in shadowed else name


def _annotation(schema_type: str, shadowed: Container[str], *, is_parameter: bool) -> str:
    inner, wrapper = unwrap(schema_type)
    if wrapper:
        item = _annotation(inner, shadowed, is_parameter=is_parameter)
        if wrapper == "?":
            return f"{item} | None"
        repeats = is_parameter and wrapper != "[]"
        return f"_fd_typing.Sequence[{item}]" + (f" | {item}" if repeats else "")
    if is_parameter and inner in _ACCEPTED:
        return _ACCEPTED[inner]
    if inner not in _BUILTINS or (inner == "Scalar" and not is_parameter):
        return _ANY
    symbolic = " | _fd_package.SymBool" if is_parameter and inner == "SymBool" else ""
    return _builtin(_BUILTINS[inner], shadowed) + symbolic


def _parameters(op: Entry, shadowed: Container[str]) -> list[str]:
    """A name that Python cannot spell is positional-only, or is left to ``**``."""
    arguments = op.schema.arguments
    spelled = names.of_parameters([each.name for each in arguments], names.is_python_parameter)
    positional: list[str] = []
    keywords: list[str] = []
    rest: list[str] = []
    positional_only, is_optional = 0, False
    for name, argument in zip(spelled, arguments, strict=True):
        annotation = _annotation(argument.type, shadowed, is_parameter=True)
        # Python cannot spell a required parameter after an optional one, but the op enforces it.
        is_optional = argument.has_default or (is_optional and not argument.kwarg_only)
        text = f"{name}: {annotation}" + (" = ..." if is_optional else "")
        if not argument.kwarg_only:
            positional.append(text)
            positional_only = positional_only if name == argument.name else len(positional)
        elif name == argument.name:
            keywords.append(text)
        else:
            rest = [f"**{name}: {_ANY}"]
    if positional_only:
        positional.insert(positional_only, "/")
    return positional + (["*", *keywords] if keywords else []) + rest


def _function(name: str, op: Entry, namespace: str, shadowed: Container[str]) -> str:
    results = [_annotation(each.type, shadowed, is_parameter=False) for each in op.schema.returns]
    result = ", ".join(results) or "None"
    if len(results) > 1:
        result = f"{_builtin('tuple', shadowed)}[{result}]"
    return (
        f"\n\n@_fd_op({f'{namespace}::{op.name}'!r})\n"
        f"def {name}({', '.join(_parameters(op, shadowed))}) -> {result}:\n"
        f"    {op.text!r}\n"
        f"    raise {_builtin('NotImplementedError', shadowed)}\n"
    )


def render(ops: Sequence[Entry], namespace: str, library: str | None) -> dict[str, str]:
    """The module's text, by its file's name."""
    named = names.of_ops(ops, names.is_python_function)
    load = f"_fd_package.load_library(_fd_pathlib.Path(__file__).parent / {library!a})\n\n"
    head = _HEAD.format(
        namespace=namespace,
        load=load if library else "",
        exported="".join(f"\n    {name!r}," for name in named) + "\n",
    )
    functions = (_function(name, op, namespace, named) for name, op in named.items())
    return {f"{namespace}_ops.py": head + "".join(functions)}
