"""A schema as an ``inspect.Signature``."""

from inspect import Parameter, Signature

from .. import _core


class _SchemaParameter(Parameter):
    """A schema may call a parameter ``from`` or ``lambda``, which ``Parameter`` refuses."""

    __slots__ = ()

    def __init__(self, name: str, kind: object, **rest: object) -> None:
        super().__init__("_", kind, **rest)  # type: ignore[arg-type]
        self._name = name


def signature_of(schema: _core.Schema) -> Signature:
    """Return the signature of a function that is called as the schema says."""
    return Signature(
        [
            _SchemaParameter(
                argument.name,
                Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default if argument.has_default else Parameter.empty,
            )
            for argument in schema.arguments
        ]
    )
