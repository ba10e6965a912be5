"""Kernels as text: those of one op, and a module's ops against keys."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from .. import _core
from .kernels import Kernel, kernels_of
from .op import Op
from .plugins import plugin_of
from .registry import ops


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]


def table_of_op(op: Op[..., Any]) -> str:
    """Return the op's schema, then a line for each kernel and fallback, in chain order."""
    rows = [
        (
            each.slot,
            each.language if each.function is None else _name_of(each.function),
            f"{each.file}:{each.line}",
            f"plugin {plugin_of(each.mark)}" if plugin_of(each.mark) else "",
            "" if each.in_force else "(overridden)",
        )
        for each in kernels_of(op)
    ]
    return "\n  ".join([str(op.schema), *(_aligned(rows) or ["no kernels"])])


def _name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def table_of_module(module: ModuleType) -> str:
    """Tabulate the ops that a module or package defines, exposes or has kernels for."""

    def is_inside(owner: str) -> bool:
        return f"{owner}.".startswith(f"{module.__name__}.")

    exposed = {each for each in vars(module).values() if type(each) is Op}
    shown: dict[str, list[Kernel]] = {}
    for name, op in sorted(ops.items()):
        kernels = kernels_of(op)
        owners = [_core.owner_of(op), *(k.module for k in kernels if not k.is_fallback)]
        if op in exposed or any(map(is_inside, owners)):
            shown[name] = [each for each in kernels if each.in_force]
    if not shown:
        return f"{module.__name__} has no ops or kernels"

    every = sorted((each for row in shown.values() for each in row), key=lambda each: each.rank)
    columns = list(dict.fromkeys(each.column for each in every))
    rows = [["op", *columns]]
    for name, kernels in shown.items():
        cells = {k.column: "fallback" if k.is_fallback else k.language for k in reversed(kernels)}
        rows.append([name, *(cells.get(column, "-") for column in columns)])
    return "\n".join([*_aligned(rows), *_plugin_lines(shown)])


def _plugin_lines(shown: dict[str, list[Kernel]]) -> list[str]:
    rows = [
        (name, each.column + " fallback" * each.is_fallback, plugin)
        for name, kernels in shown.items()
        for each in sorted(kernels, key=lambda each: each.rank)
        if (plugin := plugin_of(each.mark))
    ]
    return ["", *_aligned([("op", "key", "plugin"), *rows])] if rows else []
