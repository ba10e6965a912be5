"""Spells a schema's types, values and names in C++. All of it comes out as ASCII."""

import math
from typing import Any

from .._core import Schema
from .model import unwrap

_TYPES = {
    "Tensor": "fd::Tensor",
    "bool": "bool",
    "SymBool": "bool",
    "int": "std::int64_t",
    "SymInt": "std::int64_t",
    "float": "double",
    "SymFloat": "double",
    "complex": "std::complex<double>",
    "str": "std::string",
}
_BY_VALUE = ("bool", "std::int64_t", "double")


def identifier(name: str) -> str:
    return "".join(c if c.isascii() else f"\\U{ord(c):08X}" for c in name)


def string(text: str) -> str:
    # An octal escape ends after three digits, where a hexadecimal one would run on.
    special = {ord('"'): '\\"', ord("\\"): "\\\\"}
    body = "".join(
        special.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode()
    )
    return '"' + body.replace("??", "?\\077") + '"'  # no trigraphs


def owned_type(schema_type: str) -> str:
    inner, wrapper = unwrap(schema_type)
    if not wrapper:
        return _TYPES.get(inner, "fd::Value")
    return f"std::{'optional' if wrapper == '?' else 'vector'}<{owned_type(inner)}>"


def parameter_types(schema: Schema) -> list[str]:
    owned = [owned_type(argument.type) for argument in schema.arguments]
    return [each if each in _BY_VALUE else f"const {each}&" for each in owned]


def result_type(schema: Schema, declines: bool = False) -> str:
    results = [owned_type(each.type) for each in schema.returns]
    if not results:
        return "bool" if declines else "void"
    result = results[0] if len(results) == 1 else f"std::tuple<{', '.join(results)}>"
    return f"std::optional<{result}>" if declines else result


def _real(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    sign = "-" if value < 0 else ""
    return (
        f"{sign}std::numeric_limits<double>::{'infinity' if math.isinf(value) else 'quiet_NaN'}()"
    )


def _plain(value: Any) -> str:
    """A value of any kind, as an expression that an fd::Value can be made from."""
    match value:
        case None:
            return "std::nullopt"
        case bool():
            return str(value).lower()
        case int():
            # A literal has no sign, and the lowest integer's digits alone are too large.
            return "std::numeric_limits<std::int64_t>::min()" if value == -(2**63) else str(value)
        case float():
            return _real(value)
        case complex():
            return f"std::complex<double>({_real(value.real)}, {_real(value.imag)})"
        case str():
            return f"std::string({string(value)}, {len(value.encode())})"
    items = ", ".join(f"fd::Value({_plain(item)})" for item in value)
    return f"std::vector<fd::Value>({{{items}}})" if items else "std::vector<fd::Value>()"


def literal(value: Any, schema_type: str) -> str | None:
    """A default as an expression, or ``None`` for one that the C++ type cannot hold."""
    inner, wrapper = unwrap(schema_type)
    if wrapper == "?":
        return "std::nullopt" if value is None else literal(value, inner)
    if wrapper:
        items = [literal(item, inner) for item in value]
        if None in items:
            return None
        return f"{owned_type(schema_type)}{{{', '.join(filter(None, items))}}}"
    if inner == "Tensor":
        return None
    return _plain(value) if inner in _TYPES else f"fd::Value({_plain(value)})"
