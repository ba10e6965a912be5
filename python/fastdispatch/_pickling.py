"""The private names that stored pickles hold. They are a file format: only add to them.

Besides those below, pickles name ``_state.LocalKeys``, ``_profile.Row``, ``Schema._parse`` and
``Schema._argument``, which must stay where they are.
"""

import copyreg
import sys
from types import ModuleType
from typing import Any, Self

from ._base.keys import load_key
from ._base.origin import pickler_modules
from ._ops.op import Op
from ._ops.reference import load_op
from ._state import load_state

# Each is defined beside its class, and is pickled as a member of this module wherever that moves.
load_key.__module__ = load_op.__module__ = load_state.__module__ = __name__


def _reduce_op(op: Op[..., Any]) -> tuple[Any, ...]:
    """Under cloudpickle, send by value what a worker cannot import. Those are not for storing."""
    for module in pickler_modules(sys._getframe(1)):
        if "cloudpickle" in module:
            from ._workers.op_copy import goes_by_value, reduce_to_copy

            if goes_by_value(op, module):
                return reduce_to_copy(op)
    return op.__reduce__()


copyreg.pickle(Op, _reduce_op)


class _Ignored:
    """Takes any pickled attributes."""


class _IgnoredTuple(tuple[object, ...]):
    """Takes the fields of any pickled named tuple."""

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls)


# Version 0.1.0 stored a worker's check of its kernels among the modes of a state, under a module
# that is gone. These placeholders let such a pickle open, and `load_state` drops them.
_gone = sys.modules["fastdispatch._snapshot"] = ModuleType("fastdispatch._snapshot")
vars(_gone).update(KernelCheck=_Ignored, Snapshot=_Ignored, _Kernel=_IgnoredTuple)
