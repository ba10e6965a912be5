"""What a call does besides computing its result, as far as its op's schema and tags tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import _core
from .._ops.op import Op
from .steps import Node

NUMBERS = {"bool": bool, "SymBool": bool, "int": int, "SymInt": int, "float": float}


class Effects:
    """``written`` and ``viewed`` hold indices of parameters. A result may alias a viewed one."""

    def __init__(self, op: Op[..., Any]) -> None:
        arguments, every = op.schema.arguments, range(len(op.schema.arguments))
        self.returns = tuple(each.type for each in op.schema.returns)
        self.may_return_none = any(each.endswith("?") or "?[" in each for each in self.returns)
        self.is_random = "nondeterministic" in op.tags
        self.reshapes = "inplace_view" in op.tags
        # Such an op may point one argument at another's memory, for a later write to reach.
        self.written = {i for i in every if self.reshapes or arguments[i].is_write}
        is_unstated = _core.is_from_function(op) and not set(self.returns) <= NUMBERS.keys()
        self.viewed = {i for i in every if is_unstated or arguments[i].alias_sets}
        # An op that returns nothing is called for what it does.
        self.changes_state = bool(self.written) or not self.returns
        self.is_pure = not (self.changes_state or self.is_random)
        self._positional = len(op._shape.positional)
        self._keywords = {each.name: i for i, each in enumerate(arguments) if each.kwarg_only}
        self._last = len(arguments) - 1

    def arguments(self, node: Node) -> Iterator[tuple[int, Any]]:
        """Yield each argument with its parameter's index. ``*args`` and ``**kwargs`` have one."""
        for index, tree in enumerate(node.args):
            yield min(index, self._positional), tree
        for name, tree in node.kwargs.items():
            yield self._keywords.get(name, self._last), tree


def effects_of(op: Op[..., Any]) -> Effects:
    """Return them. They are kept on the op."""
    effects: Effects | None = vars(op).get("_effects")
    if effects is None:
        effects = vars(op)["_effects"] = Effects(op)
    return effects
