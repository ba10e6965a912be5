"""Reading what a check is about, and comparing it."""

from typing import Any

from .._ops.registry import define
from .stack_traces import format_frames
from .stand_ins import plain
from .steps import Aspect, Check, GuardError

# Values are the same if their call keys are. The op is removed so that fd.ops does not list it.
_compare = define("fastdispatch::compare(Any value) -> ()")
_compare.remove()
key_of = _compare.call_key


def dtype_name(dtype: object) -> str:
    """Return a name that every backend shares, such as ``float32``."""
    return str(dtype).removeprefix("torch.")


def read(real: Any, aspect: Aspect) -> Any:
    """Return that aspect of an array or a result."""
    if isinstance(aspect, int):
        return real.shape[aspect]
    if aspect == "ndim":
        return len(real.shape)
    if aspect == "dtype":
        return dtype_name(real.dtype)
    return real is None if aspect == "is_none" else plain(real)


def describe(aspect: Aspect, subject: str) -> str:
    """Return the aspect as an expression."""
    if isinstance(aspect, int):
        return f"{subject}.shape[{aspect}]"
    return {"value": subject, "is_none": f"({subject} is None)"}.get(aspect, f"{subject}.{aspect}")


def verify(check: Check, subject: str, real: object) -> None:
    """Raise `GuardError` unless a replay's value agrees with the check."""
    try:
        found = read(real, check.aspect)
    except (AttributeError, IndexError):
        shown = "missing"
    else:
        try:
            if key_of(found) == key_of(check.expected):
                return
        except TypeError:
            pass  # it is unhashable, and what was traced is not
        shown = short_repr(found)
    where = format_frames(check.frames).rstrip()
    raise GuardError(
        f"{describe(check.aspect, subject)} is {shown}, but was {short_repr(check.expected)} in "
        + (f"the trace, which depends on it here:\n{where}" if where else "the trace")
    )


def short_repr(value: object) -> str:
    """Return one short line."""
    text = " ".join(repr(value).splitlines())
    return text if len(text) <= 60 else text[:57] + "..."
