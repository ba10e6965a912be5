"""The caller's kernels, described so that a worker can load them and prove that it has them."""

import contextlib
import threading
from typing import Any, NamedTuple

from .. import _core
from .._base import backends
from .._ops.arguments import inspected
from .._ops.kernels import kernels_of
from .._ops.mode import Mode
from .._ops.op import Op
from .._ops.registry import ops
from .._ops.sources import load_source

_loading = threading.RLock()


class _Kernel(NamedTuple):
    """A kernel, known by where it was registered. Paths of Python files differ between machines."""

    slot: str
    key: str | None
    backend: str | None
    source: str
    line: int

    def __str__(self) -> str:
        return f"{self.slot} from {self.source}, line {self.line}"


def _describe(op: Op[..., Any]) -> tuple[tuple[_Kernel, ...], list[str]]:
    """Return the kernels in force, and the sources to load for them, oldest first."""
    stacked, in_force = [], set()
    for kernel in kernels_of(op):
        key, backend = (
            None if each is None else each.name for each in (kernel.key, kernel.backend)
        )
        # A worker needs neither the Dask fallback nor the profiler's, which serve the caller.
        if kernel.module == "fastdispatch.dask" or (key and key.startswith("fastdispatch.")):
            continue
        stacked.append(_Kernel(kernel.slot, key, backend, kernel.module, kernel.line))
        if kernel.in_force:
            in_force.add(stacked[-1])
    sources = [*op._sources(), *(each.source for each in stacked[::-1])]
    # A line that ran twice counts twice, because it may have registered two different closures.
    return tuple(each for each in stacked if each in in_force), sources


def _named_claims() -> list[tuple[str, int, str]]:
    """Return each backend and its priority, with a class of it that can be found by name."""
    claims = []
    for claim, backend in tuple(backends._claims):
        name = claim if isinstance(claim, str) else backends.class_name(claim)
        if isinstance(claim, str) or backends._resolve(name) is claim:
            claims.append((backend, _core.key(backend).priority, name))
    return claims


class KernelManifest:
    """Every op's kernels now. It covers all ops, because a kernel may call any of them."""

    def __init__(self) -> None:
        self.kernels: dict[str, tuple[_Kernel, ...]] = {}
        self.claims = _named_claims()
        self._sources: dict[str, None] = {}
        self._failures: dict[str, str] = {}
        for name, op in sorted(ops.items()):
            self.kernels[name], sources = _describe(op)
            self._sources.update(dict.fromkeys(sources))

    def load(self) -> None:
        """Load what this process can. A failure matters only to a call that needs the source."""
        with _loading:
            for source in self._sources:
                try:
                    load_source(source)
                except Exception as error:  # noqa: BLE001 - reported by `difference`
                    self._failures[source] = f"{type(error).__name__}: {error}"
            for backend, priority, name in self.claims:
                # A backend that this process has set up otherwise stays as it is.
                with contextlib.suppress(_core.RegistrationError):
                    backends.backend(backend, name, priority)

    def difference(self, name: str, wanted: list[_Kernel], found: list[_Kernel]) -> str:
        """Say how this process differs from the caller, and what to do."""
        lines = [f"{name} would not run the kernels here that it had when it was called."]
        for each in dict.fromkeys(wanted + found):
            if wanted.count(each) > found.count(each):
                failure = self._failures.get(each.source)
                lines.append(f"Missing: {each}" + (f" ({failure})" if failure else ""))
            elif wanted.count(each) < found.count(each):
                lines.append(f"Extra: {each}")
        lines.append(
            "Register kernels at the top level of a module or library that every worker can load, "
            "keep them until the work is done, and restart workers after changing them."
        )
        return "\n".join(lines)


class KernelCheck(Mode):
    """Refuses a call that could reach other kernels than the manifest's, and declines the rest."""

    def __init__(self, manifest: KernelManifest) -> None:
        self._manifest = manifest
        self._alike: set[str] = set()

    def dispatch(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        wanted = self._manifest.kernels.get(op.name)
        if wanted is None or op.name in self._alike or ops.get(op.name) is not op:
            return NotImplemented
        found, _ = _describe(op)
        if found == wanted:
            self._alike.add(op.name)
            return NotImplemented
        # None stands for the default kernel's key, and for a kernel that serves any backend.
        on = {None, *(key.name for key in _core.keys_on(tuple(inspected(op, args, kwargs))))}
        ours, theirs = (
            [each for each in kernels if each.key in on and each.backend in on]
            for kernels in (wanted, found)
        )
        if ours != theirs:
            raise _core.DispatchError(self._manifest.difference(op.name, ours, theirs))
        return NotImplemented
