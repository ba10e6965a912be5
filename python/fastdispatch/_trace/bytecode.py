"""Asking a function's code about what no method of a stand-in is told."""

from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Literal

from .stack_traces import Frames, is_users

_CONTAINERS = ("list", "tuple", "dict", "str", "slice")

# "container" is an `isinstance` that names only those classes.
Question = Literal["class", "container"] | None


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[Any]:
    import dis

    return list(dis.get_instructions(code))


def question_of(frame: FrameType) -> Question:
    """Say why the frame reads a ``__class__``: ``None`` unless it is the user's own code that asks.

    C code must never be told that a stand-in is an array: torch would read it as one, and crash.
    """
    while frame.f_code.co_name == "__instancecheck__" and frame.f_back:
        frame = frame.f_back
    return _question_at(frame.f_code, frame.f_lasti) if is_users(frame.f_code) else None


def _question_at(code: CodeType, offset: int) -> Question:
    *before, current = (each for each in _instructions(code) if each.offset <= offset)
    if current.opname == "MATCH_CLASS" or current.argval == "__class__":
        return "class"
    start = current.positions[::2]  # a call starts in the source where its function's name does
    if "CALL" not in current.opname or None in start:
        return None
    loaded: list[object] = []
    for each in reversed(before):
        if each.argval == "isinstance" and each.positions[::2] == start:
            *classes, subject = loaded or [None]
            is_plain = type(subject) is str and all(name in _CONTAINERS for name in classes)
            return "container" if classes and is_plain else "class"
        if "LOAD" in each.opname:
            loaded.append(each.argval)
    return None


def _opnames(frames: Frames) -> set[str]:
    return {each.opname for code, _ in frames if is_users(code) for each in _instructions(code)}


def may_compare_identity(frames: Frames) -> bool:
    """Whether a function on that stack has an ``is``, which could be about any result."""
    return "IS_OP" in _opnames(frames)


def may_test_for_none(frames: Frames) -> bool:
    """The same, counting the jumps that ``if result is None`` compiles to."""
    return any(name == "IS_OP" or name.endswith("_NONE") for name in _opnames(frames))


def mentions_none(function: object) -> bool:
    """Whether a function's own code has a ``None`` that it could return."""
    code = getattr(function, "__code__", None)
    return type(code) is CodeType and any(
        each.opname.endswith("_CONST") and each.argval is None for each in _instructions(code)
    )
