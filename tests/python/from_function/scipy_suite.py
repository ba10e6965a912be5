"""Wrap SciPy's functions as ops, and run SciPy's own installed tests of them.

Every public function of scipy.ndimage is wrapped, and those of scipy.stats and scipy.linalg that
have a decorator for `rng` or for a renamed or deprecated parameter. Each test runs plainly, inside
a profile and under a layer that passes every call on. One that fails is run again with nothing
wrapped, and counts only if it passes there.
"""

import argparse
import contextlib
import functools
import importlib
import inspect
import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from scipy._lib._array_api import xp_capabilities_table

import fastdispatch as fd

PACKAGES = {
    name: importlib.import_module(f"scipy.{name}") for name in ("ndimage", "stats", "linalg")
}
DECORATORS = re.compile("_transition_to_rng|_rename_parameter|deprecat")


def is_decorated(function):
    while hasattr(function, "__wrapped__"):
        if DECORATORS.search(function.__code__.co_qualname):
            return True
        function = function.__wrapped__
    return False


def functions_of(part):
    public = {name: getattr(PACKAGES[part], name) for name in PACKAGES[part].__all__}
    return {
        name: each
        for name, each in public.items()
        if inspect.isfunction(each) and (part == "ndimage" or is_decorated(each))
    }


def wrap_all():
    """Puts an op wherever SciPy has the function, so that its own calls go through the op too."""
    ops = {}
    for part in PACKAGES:
        for name, function in functions_of(part).items():
            first = next(iter(inspect.signature(function).parameters))
            ops[id(function)] = op = fd.op(function, name=f"{part}::{name}", dispatch_on=first)
            if function in xp_capabilities_table:  # where SciPy's tests look for their marks
                xp_capabilities_table[op] = xp_capabilities_table[function]
    for name, module in list(sys.modules.items()):
        if name.startswith("scipy."):
            vars(module).update({k: ops[id(v)] for k, v in vars(module).items() if id(v) in ops})
    return len(ops)


@contextlib.contextmanager
def profiled(calls):
    with fd.profile(max_events=0) as profile:
        yield
    calls.update({name: row.calls for name, row in profile.ops.items()})


@contextlib.contextmanager
def layered(calls):
    layer = fd.layer("scipy_suite.pass_on", reentrant=True)

    def pass_on(op, args, kwargs):
        calls[op.name] += 1
        return op.below(layer)(*args, **kwargs)

    with fd.fallback(layer, pass_on), fd.include(layer):
        yield


SETTINGS = {"plainly": contextlib.nullcontext, "in a profile": profiled, "under a layer": layered}


def outcome_of(item, next_item):
    outcomes = {report.outcome for report in runtestprotocol(item, log=False, nextitem=next_item)}
    return next(each for each in ("failed", "skipped", "passed") if each in outcomes)


def run(items):
    return dict(zip(items, map(outcome_of, items, [*items[1:], None]), strict=True))


@functools.cache
def names_in(holder):
    """The globals and attributes that a function, or the methods of a class, use."""
    if isinstance(holder, type):
        return " ".join(
            names_in(each) for _, each in inspect.getmembers(holder, inspect.isfunction)
        )
    code = holder if inspect.iscode(holder) else inspect.unwrap(holder).__code__
    return " ".join([*code.co_names, *map(names_in, filter(inspect.iscode, code.co_consts))])


class Suite:
    """A pytest plugin that picks the tests which name a wrapped function, and runs them."""

    def __init__(self, options):
        self.options = options
        self.failed = set()
        self.mentions = {
            part: re.compile(rf"\b({'|'.join(functions_of(part))})\b") for part in PACKAGES
        }

    def files(self):
        for part, package in PACKAGES.items():
            for path in sorted(Path(package.__file__).with_name("tests").glob("test_*.py")):
                if self.mentions[part].search(path.read_text("utf-8")):
                    yield path

    def is_about_an_op(self, item):
        """In a sample the test itself must name one. Otherwise a method of its class may."""
        part = item.path.parents[1].name
        holder = item.function if self.options.sample else item.cls or item.function
        return part == "ndimage" or self.mentions[part].search(f"{names_in(holder)} {item.name}")

    def pytest_runtestloop(self, session):
        items = list(filter(self.is_about_an_op, session.items))
        if self.options.sample:
            items = self.sample(items)
        for setting, enter in SETTINGS.items():
            calls = Counter()
            with enter(calls):
                outcomes = run(items)
            self.failed |= {item for item, outcome in outcomes.items() if outcome == "failed"}
            counts = Counter(outcomes.values())
            seen = f"; {calls.total():,} calls of {len(calls)} ops" if calls else ""
            print(
                f"{setting}: {counts['passed']} pass, {counts['failed']} fail, "
                f"{counts['skipped']} are skipped{seen}"
            )
        return True

    def sample(self, items):
        """Takes as many from each package, or nearly all would be ndimage's."""
        quick = [each for each in items if not each.get_closest_marker("slow")]
        choose, chosen = random.Random(0), set()
        for part in PACKAGES:
            own = [each for each in quick if each.path.parents[1].name == part]
            chosen.update(choose.sample(own, min(len(own), self.options.sample)))
        return [each for each in items if each in chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="run only so many tests of each package")
    options = parser.parse_args()
    # No settings are read from the current folder, and no cache is written into SciPy's.
    flags = [
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        "--assert=plain",
        "-qq",
        "--disable-warnings",
    ]
    flags += [f"--rootdir={Path(PACKAGES['stats'].__file__).parents[1]}"]

    suite = Suite(options)
    files = list(map(str, suite.files()))
    print(f"{wrap_all()} functions are wrapped.")
    if status := pytest.main([*flags, *files], plugins=[suite]):
        return status
    command = [sys.executable, "-m", "pytest", *flags]
    names = [f"{each.path}::{each.nodeid.partition('::')[2]}" for each in suite.failed]
    broken = [
        name for name in names if subprocess.call([*command, name], stdout=subprocess.DEVNULL) == 0
    ]
    print(f"{len(broken)} tests pass only unwrapped.", *broken, sep="\n")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
