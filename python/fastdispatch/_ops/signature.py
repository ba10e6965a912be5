"""A schema as an ``inspect.Signature``."""

from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any

from .. import _core


class _SchemaParameter(Parameter):
    """A schema may call a parameter ``from`` or ``lambda``, which ``Parameter`` refuses."""

    __slots__ = ()

    def __init__(self, name: str, kind: object, **rest: object) -> None:
        super().__init__("_", kind, **rest)  # type: ignore[arg-type]
        self._name = name


class _SchemaSignature(Signature):
    """A schema may have a required parameter after one with a default, which ``Signature`` refuses.

    It is a subclass because ``replace`` checks again, as for a ``partial`` or a bound method.
    """

    __slots__ = ()

    def __init__(self, parameters: Sequence[Parameter] | None = None, **rest: Any) -> None:
        super().__init__(parameters, **rest | {"__validate_parameters__": False})


def signature_of(schema: _core.Schema) -> Signature:
    """Return the signature of a function that is called as the schema says."""
    parameters = [
        _SchemaParameter(
            argument.name,
            Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=argument.default if argument.has_default else Parameter.empty,
        )
        for argument in schema.arguments
    ]
    try:
        return Signature(parameters)
    except ValueError:
        return _SchemaSignature(parameters)
