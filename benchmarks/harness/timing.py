"""Timed loops, and the race between two of them."""

import multiprocessing
import os
import sys
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")

# One side of a row: does its work n times, checks it, and returns the nanoseconds that each took.
Side = Callable[[int], float]

UNROLL = 20


class WrongResultError(Exception):
    """A side did not do the work that it was timed for."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise WrongResultError(f"expected that {what}")


@dataclass(frozen=True)
class Measurement:
    ours: float
    peer: float | None = None
    unit: Literal["ns", "MB"] = "ns"

    @property
    def speedup(self) -> float | None:
        return None if self.peer is None else self.peer / self.ours


def statement(code: str, check: str, /, **names: object) -> Side:
    """Time `code`, and require the expression `check` after each round.

    Unlike timeit's, the loop is unrolled, so that it adds under a nanosecond. The names are locals.
    """
    source = (
        f"def loop(_passes, _clock, {', '.join(names)}):\n"
        "    _start = _clock()\n"
        "    for _ in range(_passes):\n"
        + textwrap.indent(f"{code}\n", " " * 8) * UNROLL
        + f"    return _clock() - _start, ({check})\n"
    )
    scope: dict[str, Any] = {"require": require}
    exec(source, scope)

    def side(n: int) -> float:
        passes = n // UNROLL
        elapsed, passed = scope["loop"](passes, time.perf_counter_ns, **names)
        require(passed, check)
        return float(elapsed / (passes * UNROLL))

    return side


def expression(code: str, expected: object, /, **names: object) -> Side:
    """Time `code` together with a test that each of its results is the object `expected`."""
    complaint = f"{code} gives {expected!r}"
    checked = f"if ({code}) is not _expected: require(False, {complaint!r})"
    return statement(checked, "True", _expected=expected, **names)


def summing(loop: Callable[[int], int], each: int = 1) -> Side:
    """Time a native `loop(n)`, which returns the sum of its n results."""

    def side(n: int) -> float:
        start = time.perf_counter_ns()
        total = loop(n)
        elapsed = time.perf_counter_ns() - start
        require(total == n * each, f"{n} results of {each} sum to {n * each}, not {total}")
        return elapsed / n

    return side


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_fresh_process(function: Callable[..., T], *args: object) -> T:
    with _new_process() as process:
        return process.submit(function, *args).result()


_hosted_side: Side


def _host(make_side: Callable[..., Side], *args: object) -> None:
    global _hosted_side  # noqa: PLW0603 - the process exists to hold it
    _hosted_side = make_side(*args)


def _run_hosted(n: int, turn: int | None) -> float:
    # Cores differ in speed from moment to moment, so both sides of a round run on the same one.
    if turn is not None and sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(os.getppid()))
        os.sched_setaffinity(0, [cores[turn % len(cores)]])
    return _hosted_side(n)


def _repeats_to_fill(side: Side, round_ns: float) -> int:
    """Also warms the side up. The count is a multiple of UNROLL."""
    n = UNROLL
    side(n)
    while (each := min(side(n), side(n))) * n < round_ns / 8:
        n *= 4
    return max(1, round(round_ns / each / UNROLL)) * UNROLL


class Bench(ExitStack):
    """What a row measures with. Whatever is entered on it lasts until the row ends."""

    def __init__(self, quick: bool) -> None:
        super().__init__()
        self._quick = quick
        self._turn = 0

    def race(self, ours: Side, peer: Side, round_ms: float = 3, rounds: int = 80) -> Measurement:
        """Many short rounds, so that on a busy machine some go undisturbed."""
        our_n, peer_n = (_repeats_to_fill(side, round_ms * 1e6) for side in (ours, peer))
        return self.take_turns(lambda: ours(our_n), lambda: peer(peer_n), rounds)

    def take_turns(
        self, ours: Callable[[], float], peer: Callable[[], float], rounds: int
    ) -> Measurement:
        """The least time that each side reports."""
        times = []
        for _ in range(max(1, rounds // 10) if self._quick else rounds):
            self._turn += 1
            times.append((ours(), peer()))
        return Measurement(min(mine for mine, _ in times), min(theirs for _, theirs in times))

    def isolated(
        self, make_side: Callable[..., Side], *args: object, one_core: bool = True
    ) -> Side:
        """The side `make_side(*args)`, made and timed in a process of its own."""
        process = self.enter_context(_new_process())
        process.submit(_host, make_side, *args).result()
        return lambda n: process.submit(_run_hosted, n, self._turn if one_core else None).result()
