"""Ops under ``torch.compile``, ``torch.export`` and autograd. It needs the extra ``torch``."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ._base.optional import require
from ._interop.torch.bridge_op import define_in_torch
from ._interop.torch.bridge_schema import FRESH, BridgeSchema
from ._interop.torch.values import converted, tensors_in
from ._ops.op import Op

__all__ = ["bridge"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

_torch: Any = require("torch", "torch")

# Looked up once: each attribute would cost the eager path as much as the test that it names.
_Tensor = _torch.Tensor
_Parameter = _torch.nn.Parameter
_forward_ad = _torch.autograd.forward_ad
_is_compiling = _torch.compiler.is_dynamo_compiling
_is_grad_enabled = _torch.is_grad_enabled
_dispatch_modes = _torch._C._len_torch_dispatch_stack
_has_function_modes = _torch._C._is_torch_function_mode_enabled
_has_transforms = _torch._C._are_functorch_transforms_active
_is_jit_tracing = _torch._C._is_tracing


def bridge(
    op: Op[_P, _R],
    fake: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[_P, _R]:
    """Return a function that calls ``op``, and that torch can compile and differentiate.

    ``fake(*args, **kwargs)`` returns what a kernel would, but computes only shapes, strides and
    dtypes. An op that returns nothing needs none. ``backward(grad, *args, **kwargs)`` returns one
    gradient for each ``Tensor`` parameter.

    An eager call that needs no gradient goes straight to ``op``. Any other goes through a new torch
    custom op, the function's attribute ``torch_op``. A schema that torch cannot compile raises
    `SchemaError`.
    """
    if not isinstance(op, Op):
        raise TypeError(f"bridge takes a fastdispatch op, not {type(op).__name__}")
    schema = BridgeSchema(op)
    _check_functions(schema, fake, backward)
    torch_op = define_in_torch(op, schema, fake, backward)
    call = _through_torch(torch_op, schema, fake)
    direct: Callable[..., Any] = _marking_writes(op, schema) if schema.written else op

    def bridged(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            _refuse_forward_mode(schema)
            return call(args, kwargs, schema.tensor_defaults)
        values = (*args, *kwargs.values()) if kwargs else args
        if (
            _dispatch_modes()
            or _has_function_modes()
            or _has_transforms()
            or _is_jit_tracing()
            or _forward_ad._current_level >= 0
            or _needs_torch(values)
        ) and tensors_in(list(values)):
            _refuse_forward_mode(schema)
            return call(args, kwargs, schema.tensor_defaults)
        return direct(*args, **kwargs)

    # Dynamo caches by code object, and allows each only a few compilations.
    bridged.__code__ = bridged.__code__.replace(co_name=op.__name__)
    functools.update_wrapper(bridged, op, updated=())
    vars(bridged)["torch_op"] = torch_op
    return bridged


def _check_functions(schema: BridgeSchema, fake: object, backward: object) -> None:
    for name, fn in (("fake", fake), ("backward", backward)):
        if fn is not None and not callable(fn):
            raise TypeError(f"{schema.name}: {name}= must be callable, not {type(fn).__name__}")
    if fake is None and schema.returns:
        raise TypeError(f"{schema.name} returns a tensor, so bridge needs fake= to tell its shape")
    if backward is not None and schema.written:
        raise ValueError(
            f"{schema.name} writes to an argument, and torch cannot differentiate such a custom "
            "op. Leave backward= out, or bridge an op that returns a new tensor."
        )


def _needs_torch(values: tuple[Any, ...] | list[Any]) -> bool:
    """Whether any tensor is more than its memory."""
    for value in values:
        cls = type(value)
        if cls is _Tensor or cls is _Parameter:
            if value.is_meta or (value.requires_grad and _is_grad_enabled()):
                return True
        elif isinstance(value, (list, tuple)):
            if _needs_torch(value):
                return True
        elif issubclass(cls, _Tensor):
            return True
    return False


def _marking_writes(op: Op[..., Any], schema: BridgeSchema) -> Callable[..., Any]:
    """A kernel may write through NumPy, and autograd must notice if it had saved that tensor."""

    def call(*args: Any, **kwargs: Any) -> Any:
        out = op(*args, **kwargs)
        values = schema.bind(args, kwargs, schema.tensor_defaults)
        _torch._C._increment_version(tensors_in([values[index] for index in schema.written]))
        return out

    return call


def _refuse_forward_mode(schema: BridgeSchema) -> None:
    if _forward_ad._current_level >= 0:
        raise RuntimeError(f"{schema.name}: a bridged op has no forward-mode gradient")


def _through_torch(torch_op: Any, schema: BridgeSchema, fake: Any) -> Any:
    """Return the function that calls the custom op. Dynamo records it whole, and traces no line.

    So it can use the op's own binding, which is in C++. It also keeps AOTAutograd's disk cache from
    serving the ``backward`` of an earlier run: that knows a custom op only by its name, but passes
    over a graph that calls a plain function. Such a function must be handed every tensor that it
    uses, hence ``tensor_defaults``.
    """

    def run(args: Any, kwargs: Any, tensor_defaults: dict[int, Any]) -> Any:
        values = schema.bind(args, kwargs, tensor_defaults)
        for index in schema.others:
            values[index] = converted(schema.op, index, values[index])
        may_lose_gradient = schema.written and _is_grad_enabled()
        if may_lose_gradient and any(x.requires_grad for x in tensors_in(values)):
            raise RuntimeError(
                f"{schema.name} writes to an argument, so it has no gradient, but an argument "
                "requires one. Call it under torch.no_grad(), or detach its arguments."
            )
        if not schema.takes_sources:
            return torch_op(*values)
        if schema.sources is None:
            fake_args, fake_kwargs = schema.unbind(values)
            sources = schema.sources_of(schema.split(fake(*fake_args, **fake_kwargs)), values)
        else:
            sources = list(schema.sources)
        out = schema.split(torch_op(*values, sources))
        return schema.join([out[i] if at == FRESH else values[at] for i, at in enumerate(sources)])

    untraced = _torch.compiler.disable(run)  # for a call that runs outside a graph, after a break

    def call(*parts: Any) -> Any:
        return untraced(*parts)

    return _torch.compiler.allow_in_graph(call)
