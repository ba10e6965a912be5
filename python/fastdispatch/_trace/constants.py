"""The objects that a graph holds as they are, and whether every replay may share them."""

import zlib
from collections.abc import Iterable
from typing import Any, NoReturn

from .. import _core
from .._base.backends import class_name
from .._ops.arguments import by_index
from .actions import ACT, COPY
from .effects import effects_of, is_default
from .objects import Path, contents_of, is_mutable, not_reached, owner_of
from .program import Program, nodes_in, results_of, values_in
from .stand_ins import Traced, innermost
from .steps import Node, Value
from .trees import leaves, map_leaves


def _version_of(array: Any) -> object:
    """Return what changes when the array is written, for NumPy's and torch's."""
    if class_name(type(array)) != "numpy.ndarray":
        try:
            return array._version
        except (AttributeError, RuntimeError):  # torch keeps none in its inference mode
            return None
    if not array.flags.writeable:  # as are those that are far larger than their memory
        return None
    has_buffer = array.flags.c_contiguous and array.dtype.kind in "biufc"
    return array.shape, zlib.crc32(array if has_buffer else array.tobytes())


def _refuse_change(leaf: object) -> NoReturn:
    raise RuntimeError(
        f"cannot trace a function that changes a {class_name(type(leaf))} after an op got it: the "
        "graph holds the object, not its old values. Make a new one, or make the change with an "
        "op that declares its write."
    )


def _replaced(before: dict[Path, Any], after: dict[Path, Any]) -> list[Any]:
    return [member for path, member in before.items() if after.get(path) is not member]


class Constants:
    """Watches the constants of one trace."""

    def __init__(self) -> None:
        self._versions: dict[int, tuple[Any, object]] = {}
        self._written: dict[int, Any] = {}  # the owners of memory that ops may have changed
        self._owners: dict[int, Any] = {}
        self._moved: dict[int, Any] = {}
        self._contents: dict[int, dict[Path, Any]] = {}  # as the last op left each object

    def see(self, leaf: object) -> bool:
        """Note that an op gets it. Return whether that is the first time."""
        if id(leaf) in self._versions:
            return False
        self._versions[id(leaf)] = leaf, _version_of(leaf) if _core.is_array(leaf) else None
        owner = owner_of(leaf)
        self._owners[id(owner)] = owner
        return True

    def before_call(self, holder: object) -> None:
        """Note what an object that is no array holds, as an op gets it."""
        now = contents_of(holder)
        if _replaced(self._contents.get(id(holder), {}), now):
            _refuse_change(holder)
        self._contents[id(holder)] = now

    def after_call(self, holder: object) -> None:
        """Note what the op left in it."""
        before, after = self._contents[id(holder)], contents_of(holder)
        self._contents[id(holder)] = after
        if self.is_written(holder):
            self.note_moved(_replaced(before, after) + _replaced(after, before))

    def note_write(self, real: object) -> None:
        """Note that an op writes to it, which may be a constant or a view of one."""
        owner = owner_of(innermost(real))
        if id(owner) in self._owners and is_mutable(owner):
            self._written[id(owner)] = owner

    def note_moved(self, objects: Iterable[object]) -> None:
        """Note what an op put into an object, or took out, where the function could read it."""
        self._moved.update((id(each), each) for each in objects if each is not None)

    def is_written(self, leaf: object) -> bool:
        """Whether an op wrote to it."""
        return id(leaf) in self._written

    def settle(self, program: Program, *roots: object) -> Program:
        """Refuse what a replay would get wrong, and copy the arrays made just to be returned."""
        if self._versions:
            self._follow_declared_views(program)
        for leaf, version in self._versions.values():
            is_watched = version is not None and not self.is_written(owner_of(leaf))
            if is_watched and version != _version_of(leaf):
                _refuse_change(leaf)
        if self._moved and any(id(each) in self._moved for each in _constants_of(program)):
            raise RuntimeError(
                "cannot trace a function that reads an item or attribute which an op replaces: a "
                "replay would use the old one. Keep it in a list or dict among the arguments."
            )
        returned = {
            id(owner := owner_of(leaf)): owner
            for leaf in leaves(program.output)
            if not isinstance(leaf, Value | Traced) and _core.is_array(leaf)
        }
        if not (self._written or returned):
            return program
        defaults = [effects_of(op).defaults for op in {node.op for node in nodes_in(program.steps)}]
        own = not_reached([*self._written.values(), *returned.values()], *roots, defaults)
        for each in filter(self.is_written, own):
            raise RuntimeError(
                f"cannot trace a function in which an op changes a {class_name(type(each))} that "
                "was made without an op: all replays would share it. Make it with an op, or make "
                "it outside the function."
            )
        return _with_copies(program, set(map(id, own)))

    def _follow_declared_views(self, program: Program) -> None:
        """A view that C++ or a wrapper made does not name its owner, but its op's schema does."""
        written: set[Value] = set()
        for node in reversed(nodes_in(program.steps)):
            effects = effects_of(node.op)
            is_view_written = not written.isdisjoint(results_of(node))
            if node.op is ACT or not (effects.written or is_view_written):
                continue
            for index, tree in by_index(node.op, node.args, node.kwargs):
                if index in effects.written or (is_view_written and index in effects.aliased):
                    written.update(values_in(tree))
                    for leaf in leaves(tree):
                        self.note_write(leaf)


def _constants_of(program: Program) -> list[Any]:
    found = leaves(program.output)
    for node in nodes_in(program.steps):
        for index, tree in by_index(node.op, node.args, node.kwargs) if node.op is not ACT else ():
            found += [] if is_default(node.op, index, tree) else leaves(tree)
    return found


def _with_copies(program: Program, owners: set[int]) -> Program:
    """A caller that wrote to such an array would change the results of later replays."""
    copies: dict[int, Node] = {}

    def copied(leaf: object) -> object:
        if isinstance(leaf, Value | Traced) or id(owner_of(leaf)) not in owners:
            return leaf
        return copies.setdefault(id(leaf), COPY.on(leaf))

    output = map_leaves(copied, program.output)
    return program._replace(steps=(*program.steps, *copies.values()), output=output)
