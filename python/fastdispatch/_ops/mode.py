"""Modes."""

from __future__ import annotations

from typing import Any

from .. import _core
from .op import Op


class Mode(_core.ModeBase):
    """Sees every op called in its ``with`` block, from Python or C++, before any layer does.

    Subclass it and write `dispatch`. One mode can be reused, nested and shared by threads.
    """

    __module__ = "fastdispatch"
    __slots__ = ()

    def dispatch(self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handle a call, or return ``NotImplemented`` to decline it.

        Meanwhile this mode and those entered after it are off, so ``op(*args, **kwargs)`` goes on
        down the chain.
        """
        raise NotImplementedError(f"{type(self).__name__} must define dispatch(op, args, kwargs)")

    def _as_captured(self) -> Mode:
        """Return the mode that a state which is captured now enters in this one's place."""
        return self

    def _before_state(self, modes: tuple[Mode, ...]) -> None:
        """Raise to keep a state with those modes from being entered, which turns this one off."""
