"""Turns the names of ops and parameters into names that C++ and Python accept."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Sequence

from .model import Entry

_CPP_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class compl concept const consteval constexpr constinit const_cast continue
    contract_assert co_await co_return co_yield decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
"""
_CPP_MACROS = """
    alloca assert errno i386 linux offsetof stderr stdin stdout unix EOF INFINITY NAN NULL
"""
_USED_BY_GENERATED_CPP = "fd kTypedOp"
_CPP_RESERVED = frozenset(f"{_CPP_KEYWORDS} {_CPP_MACROS} {_USED_BY_GENERATED_CPP}".split())

# What a module itself gives a meaning to, and what the generated one imports.
_PYTHON_RESERVED = re.compile(
    r"_fd_[a-z]+|__(all|annotations|builtins|debug|dir|doc|file|getattr|name|package|path|spec)__"
)


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and unicodedata.is_normalized("NFKC", name)


def is_cpp_function(name: str) -> bool:
    return _is_identifier(name) and name not in _CPP_RESERVED


def is_cpp_parameter(name: str) -> bool:
    # Any name in capitals may be a macro, and callers never see a parameter's name.
    return is_cpp_function(name) and not re.fullmatch(r"[A-Z][A-Z0-9_]*[A-Z0-9]", name)


def is_namespace(name: str) -> bool:
    return name.isascii() and is_cpp_function(name) and name not in ("std", "fastdispatch", "main")


def is_python_parameter(name: str) -> bool:
    return _is_identifier(name) and not keyword.iskeyword(name) and name != "__debug__"


def is_python_function(name: str) -> bool:
    return is_python_parameter(name) and not _PYTHON_RESERVED.fullmatch(name)


def of_parameters(given: Sequence[str], is_usable: Callable[[str], bool]) -> list[str]:
    """Distinct usable names, which are the given ones wherever possible."""
    chosen: list[str] = []
    for index, name in enumerate(given):
        candidate = name if _is_identifier(name) else f"argument{index}"
        while not is_usable(candidate) or (candidate != name and candidate in [*given, *chosen]):
            candidate += "_"
        chosen.append(candidate)
    return chosen


def of_ops(ops: Sequence[Entry], is_usable: Callable[[str], bool]) -> dict[str, Entry]:
    """Each op by its function's name. A clash is refused, so that no op ever renames another."""
    named: dict[str, Entry] = {}
    for op in ops:
        name = op.name.replace(".", "_")
        if not _is_identifier(name):
            raise op.place.error(f"{op.name!r} has a character that a function's name cannot have")
        if not is_usable(name):
            name += "_"
        if (other := named.setdefault(name, op)) is not op:
            raise op.place.error(
                f"{op.name} and {other.name}, on line {other.place.line}, would both be the "
                f"function {name}. Rename one of them."
            )
    return named
