"""Pointwise ops on Dask arrays, block by block. It needs the extra ``dask``."""

import operator
from typing import Any

from . import _core
from ._base.optional import require
from ._base.tags import Tag
from ._interop.dask.block_task import BlockTask, Call, Slot
from ._ops.arguments import by_parameter, inspected, leaves
from ._ops.op import Op
from ._ops.registration import Registration, fallback

__all__ = ["install"]

_da = require("dask.array", "dask")
_tokenize = require("dask.base", "dask").tokenize
_np = require("numpy", "dask")


def install(namespace: str) -> Registration:
    """Give the namespace's ``pointwise`` ops, later ones too, a fallback for Dask arrays.

    A call returns lazy arrays. Each block runs with the kernels, guards and modes that the call
    had, wherever it is computed. An op's own ``dask`` kernel comes first.
    """
    if not isinstance(namespace, str):
        raise TypeError(f"namespace must be a str, not {type(namespace).__name__}")
    if not namespace.isidentifier():
        raise ValueError(f"{namespace!r} is no namespace: give the part of an op's name before ::")
    return fallback("dask", _block_by_block, namespace=namespace)


def _block_by_block(op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    objects = inspected(op, args, kwargs)
    if Tag.pointwise not in op.tags or not any(map(_is_lazy, objects)):
        return NotImplemented
    _refuse_what_has_no_blocks(op, args, kwargs, objects)
    given = list({id(each): each for each in objects if _has_blocks(each)}.values())
    call = _with_slots(op, args, kwargs, given)
    arrays = [each if _is_lazy(each) else _da.from_array(each, -1, asarray=False) for each in given]
    _check_shapes(call, arrays)

    result, written = _run_on_samples(call, arrays)
    outputs = _lazy_outputs(call, arrays, call.outputs(result, written))
    targets = {id(sample): given[i] for sample, i in zip(written, call.written, strict=True)}
    for target in targets.values():
        target[...] = outputs.pop(0)
    remaining = iter(outputs)
    return op.map_results(lambda sample: targets.get(id(sample), next(remaining)), result)


def _is_lazy(value: object) -> bool:
    return isinstance(value, _da.Array)


def _has_blocks(value: object) -> bool:
    """Scalars go to each block as they are, which keeps NumPy's rules for their dtype."""
    return _is_lazy(value) or (_core.is_array(value) and getattr(value, "ndim", 0) > 0)


def _refuse_what_has_no_blocks(
    op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], objects: list[Any]
) -> None:
    seen = set(map(id, objects))
    for parameter, value in by_parameter(op, args, kwargs):
        where, held = f"{op.name}: {parameter.name!r}", leaves(value)
        is_tensor = parameter.type.startswith("Tensor")
        if parameter.is_write and not all(each is None or _is_lazy(each) for each in held):
            raise TypeError(
                f"{where} is written, and a lazy call can write only to a Dask array. "
                "Wrap it with dask.array.from_array, or compute the other arguments."
            )
        if any(_is_lazy(each) and not (is_tensor and id(each) in seen) for each in held):
            raise TypeError(f"{where} holds a Dask array where dispatch does not look. Compute it.")
        is_sequence = isinstance(value, list | tuple | range) and len(value) > 0
        if parameter.type in ("Tensor", "Tensor?") and is_sequence:
            raise TypeError(
                f"{where} is a {type(value).__name__}, which cannot be split into blocks. Pass an "
                "array, or declare the parameter as Tensor[] or as a list of numbers."
            )
    for each in op.schema.returns:
        if not each.type.startswith("Tensor"):
            raise TypeError(f"{op.name} returns {each.type}, and only arrays come block by block")


def _with_slots(
    op: Op[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Any]
) -> Call:
    slots = {id(each): Slot(index) for index, each in enumerate(arrays)}
    args, kwargs = op.map_arguments(lambda each: slots.get(id(each), each), args, kwargs)
    targets = [value for parameter, value in by_parameter(op, args, kwargs) if parameter.is_write]
    written = sorted({each.index for each in leaves(targets) if each is not None})
    return Call(op, args, kwargs, written)


def _check_shapes(call: Call, arrays: list[Any]) -> None:
    shapes = [each.shape for each in arrays]
    try:
        shape = _da.core.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{call.op.name}: the shapes {shapes} do not broadcast") from None
    for index in call.written:
        if not _np.array_equal(shapes[index], shape, equal_nan=True):
            raise ValueError(
                f"{call.op.name} cannot write a result of shape {shape} to shape {shapes[index]}"
            )


def _run_on_samples(call: Call, arrays: list[Any]) -> tuple[Any, list[Any]]:
    """Learn the results' types from one element or, if the kernel refuses that, from none."""
    metas = [_da.utils.meta_from_array(each) for each in arrays]
    try:
        with _np.errstate(all="ignore"):
            return call.run([_np.ones_like(each, shape=(1,) * each.ndim) for each in metas])
    except Exception:  # noqa: BLE001 - if it was not the values, it comes again
        return call.run(metas)


def _lazy_outputs(call: Call, arrays: list[Any], samples: list[Any]) -> list[Any]:
    if not samples:
        raise TypeError(f"{call.op.name} returns and writes no array, so it would never be run")
    ndim = max(each.ndim for each in arrays)
    samples = [each if hasattr(each, "dtype") else _np.asarray(each) for each in samples]
    metas = [_da.utils.meta_from_array(each, ndim) for each in samples]
    task = BlockTask(call, [each.dtype for each in samples])
    token = _tokenize(task.token(), [each.name for each in arrays])

    # Axes count from the last, as broadcasting aligns them.
    axes = tuple(range(ndim))[::-1]
    indexed = [part for each in arrays for part in (each, axes[ndim - each.ndim :])]
    name = f"{call.op.__name__}-{token}"
    whole = _da.blockwise(task, axes, *indexed, name=name, meta=metas[0])
    if len(metas) == 1:
        return [whole]
    return [
        _da.blockwise(operator.getitem, axes, whole, axes, index, None, meta=meta)
        for index, meta in enumerate(metas)
    ]
