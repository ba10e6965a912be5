"""Notes what a thread registers while it imports a plugin."""

from _thread import _local  # threading.local, without the time that importing it takes
from collections.abc import Callable
from typing import NamedTuple


class Mark(NamedTuple):
    """Identifies a registration by its place and its function's id, so keeps no function alive."""

    module: str
    file: str
    line: int
    function_id: int


class _Loading(_local):
    record: Callable[[Mark, Callable[[], None] | None], None] | None = None


loading = _Loading()  # `record` is set while this thread imports a plugin


def note(origin: tuple[str, str, int], function: object, undo: Callable[[], None] | None) -> None:
    """Tell the plugin that this thread is importing, if any, of a new op, kernel or fallback."""
    if loading.record is not None:
        loading.record(Mark(*origin, id(function)), undo)
