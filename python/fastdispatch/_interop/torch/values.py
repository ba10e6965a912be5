"""The values of a bridged call, some of which are symbolic while torch traces it."""

from typing import Any

from ... import _core
from ..._base.optional import require
from ..._ops.op import Op

torch: Any = require("torch", "torch")

_FakeTensor = torch._subclasses.FakeTensor
_SAMPLES = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
_CASTS = {bool: lambda value: value, int: torch.sym_int, float: torch.sym_float, complex: complex}


def tensors_in(values: list[Any]) -> list[Any]:
    """Return the tensors among the values and inside their lists."""
    groups = [value if isinstance(value, (list, tuple)) else [value] for value in values]
    return [item for group in groups for item in group if isinstance(item, torch.Tensor)]


def converted(op: Op[..., Any], index: int, value: Any) -> Any:
    """Return the value as a kernel gets it, or raise the op's own `TypeError`.

    To read a symbolic number would fix its value in the graph. So the op converts a sample in its
    place, and the number is then cast to the type that the sample took.
    """
    if any(isinstance(each, _FakeTensor) for each in tensors_in([value])):
        # Dynamo answers a TypeError about an "argument" with a graph break, and calls us eagerly.
        raise TypeError(
            f"{op.name}(): argument {op.schema.arguments[index].name!r} is no Tensor parameter, so "
            "a graph cannot hold a tensor or NumPy scalar for it. Pass a Python number."
        )
    if isinstance(value, (list, tuple)):
        kind = list if isinstance(value, list) else tuple
        return list(map(_cast, value, _core.convert_argument(op, index, kind(map(_sample, value)))))
    exact = _core.convert_argument(op, index, _sample(value))
    if type(exact) is tuple:  # one value was given for a list such as int[2]
        return [_cast(value, each) for each in exact]
    return _cast(value, exact)


def _sample(value: Any) -> Any:
    return _SAMPLES.get(type(value), value)


def _cast(value: Any, exact: Any) -> Any:
    return _CASTS[type(exact)](value) if type(value) in _SAMPLES else exact
