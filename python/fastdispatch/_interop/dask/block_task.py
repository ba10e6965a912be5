"""The function that Dask runs on each block, here or in another process."""

import copy
import pickle
import uuid
from typing import Any

from ... import _core
from ..._base.optional import require
from ..._ops.op import Op
from ..._ops.registry import ops
from ..._state import State, capture_state
from ..._workers.kernel_manifest import KernelCheck, KernelManifest


class Slot:
    """Stands for one array among a call's arguments."""

    def __init__(self, index: int) -> None:
        self.index = index


class Call:
    """A call with slots for its arrays, and the guards and modes that it was made under."""

    def __init__(
        self, op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], written: list[int]
    ) -> None:
        self.op, self.args, self.kwargs, self.written = op, args, kwargs, written
        state = capture_state()
        self.included = state._included_or_enabled()
        self.excluded, self.modes = state._excluded, state._modes

    def run(self, blocks: list[Any]) -> tuple[Any, list[Any]]:
        """Return the result, and the written blocks. Those are copies: tasks share their inputs."""
        blocks = [_own(each) if i in self.written else each for i, each in enumerate(blocks)]
        args, kwargs = self.op.map_arguments(
            lambda each: blocks[each.index] if type(each) is Slot else each, self.args, self.kwargs
        )
        return self.op(*args, **kwargs), [blocks[index] for index in self.written]

    def outputs(self, result: Any, written: list[Any]) -> list[Any]:
        """Return the written blocks, then the result's arrays."""
        found = list(written)
        self.op.map_results(found.append, result)
        return found


def _own(block: Any) -> Any:
    numpy = require("numpy", "dask")
    return numpy.array(block) if isinstance(block, numpy.generic) else copy.deepcopy(block)


class BlockTask:
    """Runs a call on blocks, with the kernels and guards of its caller, or raises."""

    def __init__(self, call: Call, dtypes: list[Any]) -> None:
        self._call: Call | bytes = call
        self._dtypes = dtypes
        self._manifest = KernelManifest()

    def token(self) -> object:
        """Return all that decides the result, but for the blocks."""
        call = self._loaded()
        op = call.op
        if call.modes or "nondeterministic" in op.tags or ops.get(op.name) is not op:
            return uuid.uuid4().hex
        setting = repr((str(op.schema), call.included, call.excluded, self._manifest.kernels))
        return setting, call.args, call.kwargs

    def __getstate__(self) -> dict[str, Any]:
        # As bytes, so that the scheduler loads nothing and a worker's failure is the task's error.
        call = self._call
        return vars(self) | {"_call": call if isinstance(call, bytes) else _dumps(call)}

    def _loaded(self) -> Call:
        call = self._call
        if isinstance(call, Call):
            return call
        self._manifest.load()
        try:
            loaded: Call = pickle.loads(call)
        except (ImportError, _core.RegistrationError) as error:
            error.add_note("Install this module or library on every worker, as the caller has it.")
            raise
        self._call = loaded
        return loaded

    def __call__(self, *blocks: Any) -> Any:
        call = self._loaded()
        only_here = _core.enabled_layers() - call.included
        modes = (*call.modes, KernelCheck(self._manifest))
        with State(call.included, call.excluded | only_here, modes):
            outputs = call.outputs(*call.run(list(blocks)))
        self._check(call.op, blocks, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _check(self, op: Op[..., Any], blocks: tuple[Any, ...], outputs: list[Any]) -> None:
        """Dask trusts the shape and dtype that it was promised."""
        numpy = require("numpy", "dask")
        shape = numpy.broadcast_shapes(*map(numpy.shape, blocks))
        shapes = [tuple(numpy.shape(each)) for each in outputs]
        if shapes != [shape] * len(self._dtypes):
            raise ValueError(
                f"{op.name} is tagged pointwise, but a block of shape {shape} gave {shapes}"
            )
        for output, promised in zip(outputs, self._dtypes, strict=True):
            dtype = getattr(output, "dtype", promised)
            if dtype != promised:
                raise TypeError(
                    f"{op.name} gave {promised} for a sample and {dtype} for a block. "
                    "On Dask arrays, the dtype of a result must not depend on the values."
                )


def _dumps(call: Call) -> bytes:
    cloudpickle = require("cloudpickle", "dask")
    pickle.dumps(call.op)  # its own error says what to do
    try:
        return bytes(cloudpickle.dumps(call))
    except Exception as error:
        raise pickle.PicklingError(
            f"cannot send a call of {call.op.name} to another process: one of its arguments, or a "
            f"mode that was on, does not pickle ({error}). Give that object a __reduce__, make the "
            'call without it, or compute with scheduler="threads".'
        ) from error
