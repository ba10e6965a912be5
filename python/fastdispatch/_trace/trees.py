"""Nests of lists, tuples, named tuples, dicts and slices. Anything else is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any

_MAX_DEPTH = 64
_MAX_ITEMS = 1_000_000
_PLAIN = frozenset({list, tuple, dict, slice})


def is_branch(tree: object) -> bool:
    """Whether tracing looks inside it."""
    return type(tree) in _PLAIN or (isinstance(tree, tuple) and hasattr(tree, "_make"))


def children(branch: Any) -> Iterable[Any]:
    """Return what a branch holds."""
    if type(branch) is slice:
        return branch.start, branch.stop, branch.step
    return branch.values() if type(branch) is dict else branch


def rebuild(branch: Any, *items: Any) -> Any:
    """Return a branch like this one that holds ``items``."""
    kind = type(branch)
    if kind is tuple:
        return items
    if kind is dict:
        return dict(zip(branch, items, strict=True))
    if kind is list:
        return list(items)
    return slice(*items) if kind is slice else kind._make(items)


def map_leaves(fn: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """Return a new tree with ``fn`` applied to each leaf."""
    is_tuple = type(tree) is tuple  # as the arguments of every traced call are
    if not is_tuple and not is_branch(tree):
        return fn(tree)
    if depth == _MAX_DEPTH:
        raise ValueError(f"cannot trace lists, tuples or dicts nested over {_MAX_DEPTH} deep")
    items = []
    for child in tree if is_tuple else children(tree):
        # Most children are leaves, which this settles without a call.
        may_branch = type(child) in _PLAIN or isinstance(child, tuple)
        items.append(map_leaves(fn, child, depth + 1) if may_branch else fn(child))
    return tuple(items) if is_tuple else rebuild(tree, *items)


def check_size(tree: object) -> None:
    """Refuse a tree with too many items. Branches that share their children can hide any number."""
    sizes: dict[int, int] = {}

    def size_of(item: object, depth: int) -> int:
        if not is_branch(item) or depth == _MAX_DEPTH:  # `map_leaves` refuses a deeper one
            return 0
        if id(item) not in sizes:
            sizes[id(item)] = 0
            sizes[id(item)] = sum(1 + size_of(child, depth + 1) for child in children(item))
        return sizes[id(item)]

    if size_of(tree, 0) > _MAX_ITEMS:
        raise ValueError(f"cannot trace with over {_MAX_ITEMS:,} items in the arguments")


def leaves(tree: object) -> list[Any]:
    """Return the leaves, from left to right."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def leaves_as_in(pattern: Any, tree: Any) -> list[Any] | None:
    """Return what ``tree`` has at the leaves of ``pattern``, or ``None`` if its branches differ."""
    if not is_branch(pattern):
        return [tree]
    if type(tree) is not type(pattern):
        return None
    # The order of a dict's keys counts, because a function can see it.
    if type(tree) is dict and list(tree) != list(pattern):
        return None
    wanted, given = list(children(pattern)), list(children(tree))
    if len(wanted) != len(given):
        return None
    found = []
    for pair in zip(wanted, given, strict=True):
        more = leaves_as_in(*pair)
        if more is None:
            return None
        found += more
    return found
