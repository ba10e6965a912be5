"""The pass that drops dead nodes and merges repeated ones."""

from collections.abc import Hashable

from ... import _core
from ..._ops.arguments import by_index
from ..._ops.kernels import kernels_of
from ..actions import ACT
from ..bytecode import may_test_for_none, mentions_none
from ..effects import NUMBERS, effects_of
from ..objects import is_scalar
from ..program import Program, results_of, values_in
from ..steps import Check, Node, Step, Value
from ..trees import is_branch, leaves
from .rewriter import Rewriter, fingerprint


class _Uses:
    """What becomes of each value, found by one walk from the output back to the inputs.

    A value's memory can reach the output through a chain of views. ``exits`` maps each such value
    to its exit: the value nearest the output that all of those chains pass through. Merging two
    nodes with the same exit cannot make two outputs share memory that did not before.
    """

    def __init__(self, program: Program) -> None:
        self.live_steps: list[Step] = []
        self.written: set[Value] = set()
        self.exits = {value: value for value in values_in(program.output)}
        self._read = set(self.exits)
        for step in reversed(program.steps):
            if isinstance(step, Check):
                self._read.add(step.value)
            elif self._is_dead(step):
                continue
            else:
                self._visit(step)
            self.live_steps.append(step)
        self.live_steps.reverse()

    def exits_of(self, node: Node) -> set[Value]:
        """Return the exits of its results."""
        return {self.exits[each] for each in results_of(node) if each in self.exits}

    def _is_dead(self, node: Node) -> bool:
        effects = effects_of(node.op)
        return effects.is_pure and self._read.isdisjoint(results_of(node)) and not _is_check(node)

    def _visit(self, node: Node) -> None:
        effects, exits = effects_of(node.op), self.exits_of(node)
        is_written = not self.written.isdisjoint(results_of(node))
        is_kept = _may_keep_arguments(node)
        for index, tree in by_index(node.op, node.args, node.kwargs):
            values, is_viewed = values_in(tree), index in effects.viewed
            self._read.update(values)
            if is_kept or index in effects.written or (is_viewed and is_written):
                self.written.update(values)
            for value in values if is_viewed and exits else ():
                way = next(iter(exits)) if len(exits) == 1 else value
                self.exits[value] = way if self.exits.get(value, way) is way else value


def _is_check(node: Node) -> bool:
    """Whether the function may have seen how long its result is, or that it is not ``None``."""
    effects, parts = effects_of(node.op), node._parts
    if parts is not None and (len(effects.returns) == 1 or any(map(is_branch, parts))):
        return True
    return effects.is_loose and (
        any(map(may_test_for_none, node._stacks()))
        or any(mentions_none(kernel.function) for kernel in kernels_of(node.op))
    )


def _may_keep_arguments(node: Node) -> bool:
    """Whether it writes to an object that could then hold them, for anything to write later."""
    lent = effects_of(node.op).lent
    return bool(lent) and not all(
        _is_array_or_scalar(leaf)
        for index, tree in by_index(node.op, node.args, node.kwargs)
        if index in lent
        for leaf in leaves(tree)
    )


def _is_array_or_scalar(leaf: object) -> bool:
    if not isinstance(leaf, Value):
        return is_scalar(leaf) or _core.is_array(leaf)
    if leaf._sample is None:  # a step that makes a container, or an inlined op's array
        return not (isinstance(leaf, Node) and leaf.op is ACT)
    return leaf._sample.shape is not None


def _find_repeats(uses: _Uses) -> dict[Node, list[Node]]:
    """Map the first node of each group of equal calls to the group, and the others to nothing."""
    groups: dict[Node, list[Node]] = {}
    exits: dict[Node, set[Value]] = {}
    firsts: dict[Hashable, Node] = {}
    merged = Rewriter()
    for node in uses.live_steps:
        if isinstance(node, Check):
            continue
        effects = effects_of(node.op)
        if effects.changes_state:
            firsts.clear()  # in a replay any input or constant may alias what it writes
        if not effects.is_pure or not uses.written.isdisjoint(results_of(node)):
            continue
        call = merged.current(node.args), merged.current(node.kwargs)
        key = node.op, node._guards, node._form, *map(fingerprint, call), len(results_of(node))
        first = firsts.setdefault(key, node)
        own = set() if set(effects.returns) <= NUMBERS.keys() else uses.exits_of(node)
        if first is node:
            groups[node], exits[node] = [node], own
        elif not own or not exits[first] or len(own | exits[first]) == 1:
            groups[first].append(node)
            groups[node] = []
            exits[first] |= own
            merged.replacements.update(zip(results_of(node), results_of(first), strict=True))
    return groups


def simplify(program: Program) -> Program:
    """Return a program with the same results, writes, checks and random draws."""
    uses = _Uses(program)
    groups = _find_repeats(uses)
    rewriter = Rewriter()
    for step in uses.live_steps:
        if isinstance(step, Check):
            rewriter.add_check(step)
        elif group := groups.get(step, [step]):
            rewriter.add_node(step, tuple(group))
            for repeat in group[1:]:
                kept = rewriter.current(results_of(step))
                rewriter.replacements.update(zip(results_of(repeat), kept, strict=True))
    return rewriter.finish(program)
