"""Importing a group's entry points, undoing the imports that fail, and recalling who gave what."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Hashable, Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import TYPE_CHECKING

from .._base.registration_log import Change, Mark, loads

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_broken: set[tuple[str, str, str]] = set()
_plugin_of_mark: dict[Mark, str] = {}
_plugin_of_module: dict[str, str] = {}


def load_plugins(group: str) -> None:
    """Import the installed entry points of a group, in the order of their names.

    A plugin that fails is one `RuntimeWarning`, and is not tried again. What the modules whose
    import failed have registered, loaded or enabled is undone. ``FASTDISPATCH_NO_PLUGINS=1`` in the
    environment makes this do nothing.
    """
    if not isinstance(group, str):
        raise TypeError(f"group must be a str, not {type(group).__name__}")
    if not group.strip():
        raise ValueError("group is empty; give an entry-point group, such as 'mylib.backends'")
    if os.environ.get("FASTDISPATCH_NO_PLUGINS", "").strip() not in ("", "0"):
        return
    entries, failures = _find(group)
    for entry in sorted(entries, key=lambda each: (each.name, each.value)):
        identity = (group, entry.name, entry.value)
        if identity in _broken:
            continue
        try:
            _load(entry)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
            _broken.add(identity)
            failures.append(
                f"the plugin {_label(entry)} of {group!r} is skipped, because importing "
                f"{entry.value!r} raised {type(error).__name__}: {error}"
            )
    # Last, so that the other plugins load even where warnings are errors.
    for failure in failures:
        warnings.warn(failure, RuntimeWarning, stacklevel=2)


def plugin_of(mark: Mark) -> str | None:
    """Return the plugin that gave a kernel, if one did."""
    # If the program imported a plugin itself, its kernels were not logged: match their module.
    inside = (name for name in _plugin_of_module if f"{mark.module}.".startswith(f"{name}."))
    return _plugin_of_mark.get(mark) or _plugin_of_module.get(max(inside, key=len, default=""))


def _find(group: str) -> tuple[list[EntryPoint], list[str]]:
    """Return the group's entry points, and a complaint for each package that cannot be read."""
    from importlib.metadata import distributions, entry_points  # slow to import

    try:
        return list(entry_points(group=group)), []
    except (TypeError, ValueError):
        pass  # one malformed file, in any package, must not take the others with it
    entries, failures = [], []
    first_on_the_path = {each.name: each for each in reversed(list(distributions()))}
    for name, package in first_on_the_path.items():
        try:
            entries += list(package.entry_points.select(group=group))
        except (TypeError, ValueError) as error:
            failures.append(f"the entry points of {name} are malformed, and skipped: {error}")
    return entries, failures


def _label(entry: EntryPoint) -> str:
    return f"{entry.name} ({entry.dist.name} {entry.dist.version})" if entry.dist else entry.name


def _load(entry: EntryPoint) -> None:
    made: list[tuple[ModuleSpec, Change]] = []

    def record(change: Change, is_on_its_stack: bool) -> None:
        if is_on_its_stack:
            importing = next(_imports_under_way(sys._getframe()), ModuleSpec(entry.module, None))
            made.append((importing, change))
        elif change.mark is not None and _package(change.mark.module) == _package(entry.module):
            # A thread or greenlet that the plugin has started runs code of the plugin's package.
            spec = getattr(sys.modules.get(change.mark.module), "__spec__", None)
            if spec is not None and _is_importing(spec):
                made.append((spec, change))

    loads[sys._getframe()] = record
    try:
        module = import_module(entry.module)
        # If the program imports the plugin first, the plugin imports its library, which calls
        # load_plugins. The plugin is then half imported, and may lack the entry point's attribute.
        if not _is_importing(getattr(module, "__spec__", None)):
            entry.load()
        _plugin_of_module[entry.module] = _label(entry)
    finally:
        del loads[sys._getframe()]
        # After a success too, for the plugin may have caught the failure of an optional module.
        _undo_failed_imports(made, _label(entry) if made else "")


def _undo_failed_imports(made: list[tuple[ModuleSpec, Change]], label: str) -> None:
    """Undo what they did, and remember that the plugin gave the rest."""
    wanted: set[Hashable] = set()  # settings that a sound module has asked for since
    while made:
        importing, (mark, setting, undo) = made.pop()
        if _has_failed(importing):
            if undo is not None and setting not in wanted:
                undo()
        elif setting is not None:
            wanted.add(setting)
        if mark is not None and (undo is None or not _has_failed(importing)):
            _plugin_of_mark[mark] = label


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_importing(spec: object) -> bool:
    return bool(getattr(spec, "_initializing", False))


def _imports_under_way(frame: FrameType | None) -> Iterator[ModuleSpec]:
    """Yield the modules that the current plugin is in the middle of importing, innermost first."""
    while frame is not None and frame.f_code is not _load.__code__:
        spec = frame.f_globals.get("__spec__")
        if frame.f_code.co_name == "<module>" and spec is not None and _is_importing(spec):
            yield spec
        frame = frame.f_back


def _has_failed(spec: ModuleSpec) -> bool:
    """Python takes a module out of ``sys.modules`` when its import fails."""
    return sys.modules.get(spec.name) is None
