"""The kernels and fallbacks that serve an op."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._base.keys import Key
from .._base.registration_log import Mark


class Kernel(NamedTuple):
    """A registration. ``function`` is ``None`` for a C++ kernel."""

    slot: str
    key: Key | None
    backend: Key | None
    is_fallback: bool
    in_force: bool
    module: str
    file: str
    line: int
    function: Callable[..., Any] | None

    @property
    def language(self) -> str:
        return "C++" if self.function is None else "Python"

    @property
    def mark(self) -> Mark:
        return Mark(self.module, self.file, self.line, id(self.function))

    @property
    def column(self) -> str:
        name = "default" if self.key is None else self.key.name
        return name if self.backend is None else f"{name} on {self.backend.name}"

    @property
    def rank(self) -> tuple[object, ...]:
        """Orders columns as a call meets them: layers, backends, the default."""
        if self.key is None:
            return (2,)
        name, priority, is_layer, _ = _core.key_info(self.key)
        return (0 if is_layer else 1, -priority, name, self.backend is None, self.column)


def kernels_of(op: _core.OpBase) -> list[Kernel]:
    """Return them in the order of the chain, each followed by those that it overrides."""
    return [Kernel(*each) for each in _core.kernels_of(op)]
