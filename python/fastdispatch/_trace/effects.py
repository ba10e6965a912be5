"""What a call does besides computing its result, as far as its op's schema and tags tell."""

import operator
from collections.abc import Callable
from typing import Any

from .. import _core
from .._ops.arguments import by_index, defaults_of
from .._ops.op import Op
from .trees import is_branch, leaves, map_leaves

NUMBERS = {"bool": bool, "SymBool": bool, "int": int, "SymInt": int, "float": float}


class Effects:
    """The sets hold indices of parameters.

    A result may alias a ``viewed`` one, and the schema says so of an ``aliased`` one. The op may
    change the lists and dicts of a ``lent`` one, and not just the arrays in them.
    """

    def __init__(self, op: Op[..., Any]) -> None:
        arguments, every = op.schema.arguments, range(len(op.schema.arguments))
        self.has_body = _core.is_from_function(op)
        self.returns = tuple(each.type for each in op.schema.returns)
        self.may_return_none = any(each.endswith("?") or "?[" in each for each in self.returns)
        # For a function, Tensor also stands for no annotation.
        self.is_loose = "Any" in self.returns or (self.has_body and "Tensor" in self.returns)
        self.is_random = "nondeterministic" in op.tags
        self.reshapes = "inplace_view" in op.tags
        is_vague = "maybe_aliasing_or_mutating" in op.tags
        declared = {i for i in every if arguments[i].is_write or (i == 0 and "inplace" in op.tags)}
        # An inplace_view op may point one argument at another's memory, so all count as written.
        self.written = set(every) if self.reshapes or is_vague else declared
        self.lent = {
            i
            for i in declared
            if self.has_body or not arguments[i].type.startswith(("Tensor[", "Tensor?["))
        }
        self.aliased = {i for i in every if arguments[i].alias_sets}
        is_unstated = is_vague or (self.has_body and not set(self.returns) <= NUMBERS.keys())
        self.viewed = set(every) if is_unstated else self.aliased
        # An op that returns nothing is called for what it does.
        self.changes_state = bool(self.written) or not self.returns
        self.is_pure = not (self.changes_state or self.is_random)
        self.defaults = defaults_of(op)
        self.has_branch_default = any(map(is_branch, self.defaults.values()))


def effects_of(op: Op[..., Any]) -> Effects:
    """Return the op's effects, which are worked out once and kept on it."""
    effects: Effects | None = vars(op).get("_effects")
    if effects is None:
        effects = vars(op)["_effects"] = Effects(op)
    return effects


def is_default(op: Op[..., Any], index: int, tree: object) -> bool:
    """Whether it is the very object that is the parameter's default."""
    defaults = effects_of(op).defaults
    return index in defaults and tree is defaults[index]


def map_call(
    fn: Callable[[Any], Any], op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Apply ``fn`` to the leaves of a call, but copy no default that it leaves unchanged.

    A kernel that lacks a parameter would decline a copy of a default such as ``[]``.
    """
    if not effects_of(op).has_branch_default:
        return map_leaves(fn, args, -1), kwargs and map_leaves(fn, kwargs, -1)
    values = []
    for index, tree in by_index(op, args, kwargs):
        new = map_leaves(fn, tree)
        is_kept = is_default(op, index, tree) and all(map(operator.is_, leaves(new), leaves(tree)))
        values.append(tree if is_kept else new)
    return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))
