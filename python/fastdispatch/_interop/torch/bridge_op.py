"""The custom op that stands for a fastdispatch op inside torch."""

import itertools
import os
import re
import threading
from collections.abc import Callable
from typing import Any

from ..._base.optional import require
from ..._ops.op import Op
from .bridge_schema import FRESH, BridgeSchema
from .values import tensors_in

torch: Any = require("torch", "torch")

_defining = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_defining.acquire,
        after_in_parent=_defining.release,
        after_in_child=_defining.release,
    )
_names_taken: set[str] = set()


def define_in_torch(
    op: Op[..., Any],
    schema: BridgeSchema,
    fake: Callable[..., Any] | None,
    backward: Callable[..., Any] | None,
) -> Any:
    """Return a new overload under ``torch.ops.fastdispatch``."""
    with _defining:
        name = _free_name(op.name)
        custom = torch.library.custom_op(
            f"fastdispatch::{name}",
            _as_torch_kernel(op, schema, "kernel"),
            mutates_args=[schema.names[index] for index in schema.written],
            schema=schema.text,
            tags=[torch.Tag.nondeterministic_seeded] * ("nondeterministic" in op.tags),
        )
        _names_taken.add(name)
    if fake is not None:
        custom.register_fake(_as_torch_kernel(fake, schema, "fake"))
    if not schema.written:
        gradient = _Gradient(schema, backward)
        custom.register_autograd(gradient.backward, setup_context=gradient.save)
    return getattr(torch.ops.fastdispatch, name).default


def _free_name(op_name: str) -> str:
    """A name is never used again, because graphs that are already compiled call it."""
    stem = re.sub(r"\W+", "__", op_name, flags=re.ASCII).lstrip("_")
    names = itertools.chain([stem], (f"{stem}_{serial}" for serial in itertools.count(2)))
    return next(name for name in names if name not in _names_taken)


def _as_torch_kernel(fn: Callable[..., Any], schema: BridgeSchema, role: str) -> Callable[..., Any]:
    def kernel(*given: Any) -> Any:
        values = list(given)
        sources = values.pop() if schema.takes_sources else [FRESH] * len(schema.returns)
        if role == "kernel":
            schema.restore_lists(values)
        args, kwargs = schema.unbind(values)
        results = schema.split(fn(*args, **kwargs))
        for index, (result, source) in enumerate(zip(results, sources, strict=True)):
            where = f"{schema.name}: result {index} of its {role}"
            if source != FRESH:
                if result is not values[source]:
                    raise RuntimeError(f"{where} must be the argument {schema.names[source]!r}")
                # torch compiles no op that returns its argument. The caller puts it back.
                results[index] = result.new_empty(0)
            elif schema.returns[index] == "Tensor" and not isinstance(result, torch.Tensor):
                raise TypeError(f"{where} is a {type(result).__name__}, but the schema says Tensor")
        return schema.join(results)

    return kernel


class _Gradient:
    """Adapts ``backward(grad, *args, **kwargs)`` to torch's context object."""

    def __init__(self, schema: BridgeSchema, formula: Callable[..., Any] | None) -> None:
        self._schema = schema
        self._formula = formula

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        if self._formula is None:
            return
        leaves, ctx.structure = torch.utils._pytree.tree_flatten(list(inputs))
        ctx.others = {i: x for i, x in enumerate(leaves) if not isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*(None if i in ctx.others else x for i, x in enumerate(leaves)))

    def backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        schema = self._schema
        if self._formula is None:
            raise RuntimeError(
                f"{schema.name} was bridged without backward=, so it has no gradient. "
                "Give one, or detach its arguments."
            )
        leaves = [ctx.others.get(i, saved) for i, saved in enumerate(ctx.saved_tensors)]
        values = torch.utils._pytree.tree_unflatten(leaves, ctx.structure)
        args, kwargs = schema.unbind(values)
        out = self._formula(schema.join(list(grads)), *args, **kwargs)
        given = out if isinstance(out, tuple) else (out,)
        if len(given) != len(schema.tensors):
            names = ", ".join(schema.names[index] for index in schema.tensors)
            raise TypeError(
                f"the backward of {schema.name} must return one gradient for each Tensor "
                f"parameter ({names}), but it returned {len(given)}"
            )
        found = dict(zip(schema.tensors, given, strict=True))
        return tuple(self._shaped_like(value, found.get(i)) for i, value in enumerate(values))

    def _shaped_like(self, value: Any, gradient: Any) -> Any:
        """torch wants a list for each list of tensors, and takes any empty list for one."""
        is_list = self._schema.has_tensor_lists and isinstance(value, list)
        if not is_list or len(tensors_in(value)) != len(value):
            return gradient
        return [None] * len(value) if gradient is None else list(gradient)
