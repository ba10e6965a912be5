"""Resolving names and type expressions as some frame's code would."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ast


class Scope:
    """Namespaces, innermost first. It holds no frame."""

    __slots__ = ("_namespaces",)

    def __init__(self, *namespaces: Mapping[str, Any]) -> None:
        self._namespaces = namespaces

    def resolve(self, expression: str) -> Any:
        """Return the value of a dotted name, a subscript or ``A | B``. Calls are refused."""
        if not isinstance(expression, str):
            raise TypeError(f"an expression must be a str, not {type(expression).__name__}")
        if expression.isidentifier() and expression.isascii():
            for namespace in self._namespaces:
                if expression in namespace:
                    return namespace[expression]
        import ast

        try:
            tree = ast.parse(f"(\n{expression}\n)", mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"cannot resolve {expression!r}: {error.msg}") from None
        if not expression.strip():
            raise ValueError("cannot resolve an empty expression")
        return self._evaluate(tree)

    def _look_up(self, name: str) -> Any:
        for namespace in self._namespaces:
            if name in namespace:
                return namespace[name]
        raise NameError(f"name {name!r} is not defined", name=name)

    def _evaluate(self, node: ast.expr) -> Any:
        import ast

        match node:
            case ast.Name(name):
                value = self._look_up(name)
            case ast.Attribute(owner, name):
                value = getattr(self._evaluate(owner), name)
            case ast.Subscript(generic, index):
                value = self._evaluate(generic)[self._evaluate(index)]
            case ast.BinOp(left, ast.BitOr(), right):
                value = self._evaluate(left) | self._evaluate(right)
            case ast.Tuple(items):
                value = tuple(map(self._evaluate, items))
            case ast.List(items):
                value = list(map(self._evaluate, items))
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                value = ast.literal_eval(node)
            case _:
                raise ValueError(
                    f"cannot resolve {ast.unparse(node)!r}: only dotted names, subscripts and "
                    "A | B are allowed"
                )
        return value


def locals_of(frame: FrameType) -> Mapping[str, Any]:
    """Return a frame's locals. From Python 3.13 ``f_locals`` holds the frame, hence the copy."""
    names = frame.f_locals
    return names if names is frame.f_globals else dict(names)


def resolution_callback(frames_up: int = 0) -> Callable[[str], Any]:
    """Return ``resolve(expression)`` for the caller's scope (0) or one further out.

    It looks in the locals as they are now, then the globals, then the builtins. A missing name
    raises `NameError`. No source file is read, and no frame is kept.
    """
    if not hasattr(frames_up, "__index__"):
        raise TypeError(f"frames_up must be an int, not {type(frames_up).__name__}")
    if frames_up < 0:
        raise ValueError(f"frames_up must not be negative, and is {frames_up}")
    try:
        frame = sys._getframe(frames_up + 1)
    except (ValueError, OverflowError):
        raise ValueError(f"frames_up is {frames_up}, but the stack is not that deep") from None
    return Scope(locals_of(frame), frame.f_globals, frame.f_builtins).resolve
