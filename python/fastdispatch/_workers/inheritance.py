"""Keeps a pool's worker from inheriting the guards and modes of the job that started it."""

import os
import sys
from typing import Any

from .. import _core

_THREAD_POOLS = (
    "concurrent.futures.process",
    "concurrent.futures.thread",
    "distributed.threadpoolexecutor",
    "joblib.externals.loky.process_executor",
    "multiprocessing.pool",
)


def watch_for_workers() -> None:
    """Call this once, at import."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    if getattr(sys.flags, "thread_inherit_context", False):
        _core.watch_thread_starts(_at_thread_start)


def _after_fork() -> None:
    # multiprocessing runs such hooks only in its own children, which never return to the `with`.
    # The other two are forks of it.
    for package in ("multiprocessing", "multiprocess", "billiard"):
        if util := sys.modules.get(f"{package}.util"):
            util.register_after_fork(_core, lambda core: core.drop_guards())


def _at_thread_start(context: object) -> None:
    """C++ calls this when a thread enters its first context, if that has guards or modes."""
    import threading

    thread: Any = threading.current_thread()
    runs = getattr(thread, "_target", None) or type(thread)
    is_worker = getattr(runs, "__module__", None) in _THREAD_POOLS
    if is_worker and getattr(thread, "_context", None) is context:
        _core.drop_guards()
