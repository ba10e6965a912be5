"""The pass that drops dead nodes and merges repeated ones."""

from collections.abc import Hashable

from .._ops.arguments import by_index
from .effects import NUMBERS, effects_of
from .program import Program, results_of, values_in
from .rewriter import Rewriter, fingerprint
from .steps import Check, Node, Step, Value
from .trees import is_branch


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
        effects, parts = effects_of(node.op), node._parts
        # The function may have read how long a list is, which a replay of the node checks.
        is_check = parts is not None and (len(effects.returns) == 1 or any(map(is_branch, parts)))
        return effects.is_pure and not is_check and self._read.isdisjoint(results_of(node))

    def _visit(self, node: Node) -> None:
        effects, exits = effects_of(node.op), self.exits_of(node)
        is_written = not self.written.isdisjoint(results_of(node))
        for index, tree in by_index(node.op, node.args, node.kwargs):
            values, is_viewed = values_in(tree), index in effects.viewed
            self._read.update(values)
            if index in effects.written or (is_viewed and is_written):
                self.written.update(values)
            for value in values if is_viewed and exits else ():
                way = next(iter(exits)) if len(exits) == 1 else value
                self.exits[value] = way if self.exits.get(value, way) is way else value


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
        key = node.op, node._guards, *map(fingerprint, call), len(results_of(node))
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
