"""Nests of lists, tuples, named tuples, dicts and slices. Anything else is a leaf."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

MAX_DEPTH = 64
_MAX_ITEMS = 1_000_000
_PLAIN = frozenset({list, tuple, dict, slice})


def is_branch(tree: object) -> bool:
    """Whether tracing looks inside it."""
    kind = type(tree)
    return kind in _PLAIN or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def is_container(tree: object) -> bool:
    """Whether it is a branch that can be changed."""
    return type(tree) is list or type(tree) is dict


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


def fill(container: Any, source: Any) -> None:
    """Make a list or dict hold what another does."""
    if type(container) is list:
        container[:] = source
        return
    if list(container) != list(source):
        container.clear()
    container.update(source)


def snapshot(branch: Any) -> list[Any]:
    """Return its keys, if it has any, and then its children."""
    return [*branch, *branch.values()] if type(branch) is dict else list(children(branch))


def is_unchanged(branch: object, before: list[Any]) -> bool:
    """Whether it holds the very objects of its `snapshot`."""
    return list(map(id, snapshot(branch))) == list(map(id, before))


def refuse_depth() -> NoReturn:
    """Raise the error for a branch below `MAX_DEPTH` others."""
    raise ValueError(f"cannot trace lists, tuples or dicts nested over {MAX_DEPTH} deep")


def map_leaves(fn: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """Return a new tree with ``fn`` applied to each leaf. A tuple of arguments is at depth -1."""
    if not is_branch(tree):
        return fn(tree)
    if depth == MAX_DEPTH:
        refuse_depth()
    items = []
    for child in children(tree):
        # Most children are leaves, which this settles without a call.
        may_branch = type(child) in _PLAIN or issubclass(type(child), tuple)
        items.append(map_leaves(fn, child, depth + 1) if may_branch else fn(child))
    return rebuild(tree, *items)


def check_size(args: tuple[Any, ...]) -> None:
    """Refuse arguments with too many items. Branches that share children can hide any number."""
    sizes: dict[int, int] = {}

    def size_of(item: object, depth: int) -> int:
        if not is_branch(item) or depth == MAX_DEPTH:  # `map_leaves` refuses a deeper one
            return 0
        if id(item) not in sizes:
            sizes[id(item)] = 0
            sizes[id(item)] = sum(1 + size_of(child, depth + 1) for child in children(item))
        return sizes[id(item)]

    if size_of(args, -1) > _MAX_ITEMS:
        raise ValueError(f"cannot trace with over {_MAX_ITEMS:,} items in the arguments")


def leaves(tree: object) -> list[Any]:
    """Return the leaves, from left to right, of a tree or of a tuple of trees."""
    found: list[Any] = []
    map_leaves(found.append, tree, -1)
    return found


def branches(tree: object) -> Iterator[Any]:
    """Yield the branches, each before those that it holds."""
    if is_branch(tree):
        yield tree
        for child in children(tree):
            yield from branches(child)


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
