"""How an op or a kernel can be called: its parameters, without their types."""

from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from inspect import Signature

    from .._core import Schema

_CO_VARARGS = 0x04
_CO_VARKEYWORDS = 0x08


class Shape(NamedTuple):
    """The names of a callable's parameters, by kind."""

    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    required: frozenset[str]
    positional_only: int = 0
    var_args: bool = False
    var_kwargs: bool = False

    @staticmethod
    def of_schema(schema: "Schema") -> "Shape":
        """Read a schema."""
        arguments = schema.arguments
        return Shape(
            tuple(each.name for each in arguments if not each.kwarg_only),
            tuple(each.name for each in arguments if each.kwarg_only),
            frozenset(each.name for each in arguments if not each.has_default),
        )

    @staticmethod
    def of_function(function: FunctionType) -> "Shape":
        """Read a code object, which is far quicker than importing and asking ``inspect``."""
        code = function.__code__
        count = code.co_argcount
        positional = code.co_varnames[:count]
        keyword_only = code.co_varnames[count : count + code.co_kwonlyargcount]
        required = frozenset(positional[: count - len(function.__defaults__ or ())] + keyword_only)
        return Shape(
            positional,
            keyword_only,
            required.difference(function.__kwdefaults__ or ()),
            code.co_posonlyargcount,
            bool(code.co_flags & _CO_VARARGS),
            bool(code.co_flags & _CO_VARKEYWORDS),
        )

    @staticmethod
    def of_signature(signature: "Signature") -> "Shape":
        """Read an ``inspect.Signature``."""
        every = signature.parameters.values()
        named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        return Shape(
            tuple(each.name for each in named if each.kind is not each.KEYWORD_ONLY),
            tuple(each.name for each in named if each.kind is each.KEYWORD_ONLY),
            frozenset(each.name for each in named if each.default is each.empty),
            sum(each.kind is each.POSITIONAL_ONLY for each in named),
            any(each.kind is each.VAR_POSITIONAL for each in every),
            any(each.kind is each.VAR_KEYWORD for each in every),
        )

    def __str__(self) -> str:
        star = ["*args"] if self.var_args else ["*"] * bool(self.keyword_only)
        names = [*self.positional, *star, *self.keyword_only, *["**kwargs"] * self.var_kwargs]
        return f"({', '.join(names)})"
