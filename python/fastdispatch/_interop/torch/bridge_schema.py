"""An op's schema in the form that torch can compile, and its arguments in that form.

torch differentiates no keyword-only tensor, and a schema's text cannot hold every default. So the
torch op takes one value for each parameter, all by position.
"""

import re
from typing import Any

from ... import _core
from ..._ops.arguments import by_index, defaults_of
from ..._ops.op import Op
from .values import tensors_in

_TENSORS = ("Tensor", "Tensor?", "Tensor[]")
_OTHERS = re.compile(
    r"(SymInt|bool|float|Scalar)(\[\d*\])?\??|(str|ScalarType|Device|Layout|MemoryFormat)\??"
)
# As an `int`, a dynamic size would compile again for each of its values.
_RENAMED = {"int": "SymInt", "SymBool": "bool", "complex": "Scalar"}

FRESH = -1  # stands for a parameter's index, for a result that is a new tensor


class BridgeSchema:
    """``tensors`` and ``written`` hold indices of parameters.

    ``sources`` says which parameter each result is. It is ``None`` if the schema does not tell.
    """

    def __init__(self, op: Op[..., Any]) -> None:
        arguments, returns = op.schema.arguments, op.schema.returns
        self.op = op
        self.name = op.name
        self.names = tuple(each.name for each in arguments)
        self.tensors = tuple(i for i, each in enumerate(arguments) if each.type in _TENSORS)
        self.others = tuple(i for i in range(len(arguments)) if i not in self.tensors)
        self.sized = {i for i, each in enumerate(arguments) if re.search(r"\[\d", each.type)}
        self.written = tuple(i for i, each in enumerate(arguments) if each.is_write)
        self.returns = tuple(each.type for each in returns)
        self.has_tensor_lists = any(each.type == "Tensor[]" for each in (*arguments, *returns))
        self.takes_sources = bool(self.written and returns)
        self.positional = len(op._shape.positional)
        self.var_args = op._shape.var_args
        self.defaults = defaults_of(op)
        self.tensor_defaults = {i: x for i, x in self.defaults.items() if tensors_in([x])}

        parameters = [self._parameter(i, each) for i, each in enumerate(arguments)]
        parameters += ["int[] fastdispatch_sources"] * self.takes_sources
        self.text = f"({', '.join(parameters)}) -> ({', '.join(self.returns)})"
        stated = tuple(self._source_of(each, op.schema) for each in returns)
        self.sources = None if self.takes_sources and _core.is_from_function(op) else stated
        if not self.tensors:
            raise self._refusal("it has no Tensor parameter")
        if not returns and not self.written:
            raise self._refusal("it returns and writes nothing, so a compiler would drop its calls")
        if "inplace_view" in op.tags:
            raise self._refusal("it changes an argument's shape or strides")

    def _refusal(self, reason: str) -> _core.SchemaError:
        return _core.SchemaError(f"cannot bridge {self.name} to torch: {reason}")

    def _parameter(self, index: int, argument: _core.Argument) -> str:
        kind = re.sub(r"^\w+", lambda base: _RENAMED.get(base[0], base[0]), argument.type)
        if kind not in _TENSORS and (argument.is_write or not _OTHERS.fullmatch(kind)):
            raise self._refusal(
                f"parameter {argument.name!r} has the type {argument.type}, which a torch graph "
                "cannot hold. Use tensors, numbers, lists of either, or str."
            )
        if argument.is_write:
            kind = kind.replace("Tensor", f"Tensor(a{index}!)")
        return f"{kind} {argument.name}"

    def _source_of(self, result: _core.Argument, schema: _core.Schema) -> int:
        if result.type not in (("Tensor",) if self.written else ("Tensor", "Tensor[]")):
            raise self._refusal(
                f"it returns {result.type}, and a bridged op returns only Tensor or, if it writes "
                "to no argument, Tensor[]"
            )
        if not result.alias_sets:
            return FRESH
        for index in self.written:
            argument = schema.arguments[index]
            is_same = argument.type == "Tensor" and argument.alias_sets == result.alias_sets
            if result.is_write and is_same:
                return index
        raise self._refusal("it returns a view, which torch.compile cannot follow. Return a copy.")

    def bind(self, args: Any, kwargs: Any, tensor_defaults: dict[int, Any]) -> list[Any]:
        """Return one value for each parameter, or raise the op's own `TypeError`."""
        values = self.defaults | tensor_defaults
        values.update(by_index(self.op, args, kwargs))
        if self.var_args:
            values[self.positional] = list(args[self.positional :])
        return [values[index] for index in range(len(self.names))]

    def restore_lists(self, values: list[Any]) -> None:
        """torch turns every sequence into a new list. Give a kernel what a direct call would."""
        for index in self.others:
            value, default = values[index], self.defaults.get(index)
            if isinstance(default, (list, tuple)) and repr(value) == repr(list(default)):
                values[index] = default  # or a kernel that lacks the parameter would decline
            elif index in self.sized and value is not None:
                values[index] = tuple(value)

    def unbind(self, values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments as a kernel gets them."""
        args, first_keyword = values[: self.positional], self.positional
        if self.var_args:
            args, first_keyword = [*args, *values[self.positional]], first_keyword + 1
        return args, {self.names[i]: values[i] for i in range(first_keyword, len(self.names))}

    def split(self, out: Any) -> list[Any]:
        """Return one value for each return."""
        count = len(self.returns)
        if count < 2:
            return [out] * count
        if not isinstance(out, (tuple, list)) or len(out) != count:
            raise TypeError(f"{self.name} has {count} results, and its kernel or fake did not")
        return list(out)

    def join(self, results: list[Any]) -> Any:
        """Undo `split`."""
        if not results:
            return None
        return results[0] if len(results) == 1 else tuple(results)

    def sources_of(self, results: list[Any], values: list[Any]) -> list[int]:
        """Return which written argument each result is."""
        sources = []
        for result in results:
            same = [index for index in self.written if values[index] is result]
            sources.append(same[0] if same else FRESH)
        return sources
