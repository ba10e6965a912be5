"""What pickles name. Stored pickles depend on these names and parameters: only add to them."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from . import _core

if TYPE_CHECKING:
    from ._base.keys import Key, KeySet
    from ._ops.mode import Mode
    from ._ops.op import Op
    from ._state import State
    from ._workers.kernel_manifest import Snapshot


def load_key(name: str, priority: int, is_layer: bool, reentrant: bool) -> Key:
    """Return the key of that name, making it if its module has not been imported here yet."""
    try:
        return _core.key(name)
    except LookupError:
        return _core.layer(name, priority, reentrant) if is_layer else _core.backend(name, priority)


def load_source(source: str) -> None:
    """Import a module by its name, or load a kernel library by its path."""
    from ._ops.registry import load_library

    if os.path.isabs(source):  # noqa: PTH117 - pathlib is slow to import
        load_library(source)
    else:
        importlib.import_module(source)


def load_op(name: str, module: str, made_by: str | None = None) -> Op[..., Any]:
    """Return the op of that name, from the Python module or kernel library that defines it.

    ``made_by`` is the module that applied `op`, if the function is another's.
    """
    from ._ops.registry import ops

    if name not in ops:
        load_source(module)
    if name not in ops and made_by is not None:
        importlib.import_module(made_by)
    if name not in ops:
        raise LookupError(
            f"cannot unpickle the op {name}: loading {made_by or module} did not define it. "
            "Define it at the top level of a module that this process can import."
        )
    return ops[name]


def load_state(included: KeySet, excluded: KeySet, modes: tuple[Mode, ...]) -> State:
    """Return captured guards and modes."""
    from ._state import State

    return State(included, excluded, modes)


def load_checked_state(
    included: KeySet, excluded: KeySet, modes: tuple[Mode, ...], snapshot: Snapshot
) -> State:
    """Load the sender's kernels, and return a state that refuses to run others."""
    from ._workers.kernel_manifest import KernelCheck

    snapshot.load()
    return load_state(included, excluded, (*modes, KernelCheck(snapshot)))
