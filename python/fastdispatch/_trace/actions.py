"""Steps that call no op of the user's, but make or look into a list, a dict or an array.

Each is a node of one private op, so the passes need not know them. That op counts as writing, so
no pass drops or merges one.
"""

import copy
from collections.abc import Callable
from typing import Any

from .._ops.registry import define
from .steps import Node

ACT = define("fastdispatch::act(Any(a!) action, Any(a!) operand) -> Any(a!)")
ACT.remove()  # so that fd.ops does not list it


class Action:
    """What a replay calls on the operand, and a format that prints it."""

    __slots__ = ("run", "text")

    def __init__(self, run: Callable[[Any], Any], text: str) -> None:
        self.run = run
        self.text = text

    def on(self, operand: object) -> Node:
        """Return a step."""
        return Node(ACT, (self, operand), {})


def copy_of(array: Any) -> Any:
    """Return an array with memory of its own. For torch, ``copy.copy`` would share it."""
    return array.clone() if hasattr(array, "clone") else copy.copy(array)


SAME = Action(lambda operand: operand, "{}")
COPY = Action(copy_of, "copy({})")
