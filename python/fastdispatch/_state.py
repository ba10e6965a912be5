"""The guards that are on: reading them, switching them for the process, and carrying them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, final

from . import _core
from ._base.keys import Key, KeySet
from ._base.registration_log import note_setting
from ._ops.mode import Mode


class LocalKeys(NamedTuple):
    """What the guards of this thread and task add up to."""

    included: KeySet
    excluded: KeySet


@final
class State(_core.StateBase):
    """Captured guards and modes. Inside a ``with``, they stand in place of the current ones."""

    __slots__ = ("_excluded", "_included", "_modes")

    def __init__(self, included: KeySet, excluded: KeySet, modes: tuple[Mode, ...]) -> None:
        self._modes = modes  # innermost first
        self._included = included
        self._excluded = excluded

    def __repr__(self) -> str:
        return f"<state: included {self._included}, excluded {self._excluded}, modes {self._modes}>"

    def __reduce__(self) -> tuple[object, ...]:
        from ._workers.kernel_manifest import KernelCheck

        # In a worker, one mode checks the kernels of the running job. It must not be stored.
        modes = tuple(mode for mode in self._modes if type(mode) is not KernelCheck)
        return load_state, (self._included, self._excluded, modes)

    def _included_or_enabled(self) -> KeySet:
        """Return what another process must include, since `enable` holds only in this one."""
        return self._included | (_core.enabled_layers() - self._excluded)


def load_state(included: KeySet, excluded: KeySet, modes: tuple[object, ...]) -> State:
    """Unpickle a state, without the placeholders that _pickling.py puts among its modes."""
    return State(included, excluded, tuple(mode for mode in modes if isinstance(mode, Mode)))


def _reduce_for_worker(state: State) -> tuple[Callable[..., State], tuple[object, ...]]:
    from ._workers.kernel_manifest import KernelManifest

    included = state._included_or_enabled()
    return _load_in_worker, (included, state._excluded, state._modes, KernelManifest())


def _load_in_worker(
    included: KeySet, excluded: KeySet, modes: tuple[Mode, ...], manifest: Any
) -> State:
    """Load the sender's kernels, and return a state that refuses to run others."""
    from ._workers.kernel_manifest import KernelCheck

    manifest.load()
    return State(included, excluded, (*modes, KernelCheck(manifest)))


@functools.cache
def _teach_process_pools() -> None:
    """Have a state bring its sender's kernels to a worker, but not into a pickle that is stored."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(State, _reduce_for_worker)


def local_keys() -> LocalKeys:
    """Return the keys that guards, of Python and of C++, have ``included`` and ``excluded``."""
    included, excluded, _ = _core.local_keys()
    return LocalKeys(included, excluded)


def capture_state() -> State:
    """Return the guards and modes now, as a context manager for another thread or process.

    It pickles if the modes do. A layer that is off because it is handling the current call is
    recorded as excluded, and such a mode is left out.
    """
    _teach_process_pools()
    included, excluded, off = _core.local_keys()
    return State(included - off, excluded | off, _core.active_modes())


def enable(layer: Key | str) -> None:
    """Turn a layer on in every thread."""
    _switch(layer, _core.enable)


def disable(layer: Key | str) -> None:
    """Take `enable` back. Guards and arguments can still turn the layer on."""
    _switch(layer, _core.disable)


def _switch(layer: Key | str, switch: Callable[[Key | str], None]) -> None:
    back = _core.enable if _core.key(layer) in _core.enabled_layers() else _core.disable
    switch(layer)
    note_setting(_core.key(layer), lambda: back(layer))
