"""Tags and tag sets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar, final

from .. import _core

_STANDARD = ("pointwise", "inplace_view", "view_copy", "nondeterministic")
# PyTorch's names that mean something here too. The core makes the first two imply the standard one.
_PYTORCH = ("nondeterministic_seeded", "nondeterministic_bitwise", "maybe_aliasing_or_mutating")
_interned: dict[str, Tag] = {}


@final
class Tag(_core.Word):
    """Says what kind of op this is. ``Tag(name)`` gets or makes one; a process holds 64."""

    __module__ = "fastdispatch"
    __slots__ = ()

    pointwise: ClassVar[Tag]
    """Each element of the result depends on the same element of the arguments alone."""
    inplace_view: ClassVar[Tag]
    """It changes an argument's shape or strides in place."""
    view_copy: ClassVar[Tag]
    """It returns a copy of what a view op would return."""
    nondeterministic: ClassVar[Tag]
    """Equal arguments may give different results.

    An op with PyTorch's ``nondeterministic_seeded`` or ``nondeterministic_bitwise`` has it too.
    """

    def __new__(cls, name: str) -> Tag:
        if not isinstance(name, str):
            raise TypeError(f"a tag's name must be a str, not {type(name).__name__}")
        return _interned.get(name) or _interned.setdefault(name, _core.tag(name))

    @property
    def name(self) -> str:
        """The name that it is shared by, across the process."""
        return _core.tag_names(self._word)[0]

    def __repr__(self) -> str:
        return f"Tag({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Tag, (self.name,)


@final
class TagSet(_core.TagBits):
    """An op's tags. ``in`` takes a tag or its name."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Tag]:
        return map(Tag, _core.tag_names(self._word))

    def __len__(self) -> int:
        return self._word.bit_count()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TagSet | set | frozenset):
            return frozenset(self) == frozenset(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}"

    def __reduce__(self) -> tuple[object, ...]:
        return frozenset, (tuple(self),)


def add_standard_tags() -> None:
    """Make ``Tag.pointwise`` and the rest, once the module knows the class."""
    for name in _STANDARD:
        setattr(Tag, name, Tag(name))


def check_spelling(name: str) -> None:
    """Any name makes a tag, so a slip would quietly lose a standard one's meaning."""
    if name in _STANDARD or name in _PYTORCH:
        return
    from difflib import get_close_matches
    from unicodedata import normalize

    folded = normalize("NFKC", name).lower().strip(".;").replace("-", "_")
    for meant in get_close_matches(folded, _STANDARD + _PYTORCH, cutoff=0.87):
        # "deterministic" and "non_pointwise" are other words.
        is_extended = meant in folded and len(folded) > len(meant) + 1
        if not (is_extended or folded.startswith("determin")):
            raise ValueError(f"the tag {name!r} must be spelled {meant!r}")


def tag_bits(tags: Iterable[Tag | str] | Tag | str) -> int:
    """Return the mask for ``tags=``, which may also be one tag or name."""
    given = [tags] if isinstance(tags, Tag | str) else list(tags)
    for tag in given:
        if not isinstance(tag, Tag | str):
            raise TypeError(f"tags= takes tags or their names, not {type(tag).__name__}")
        if isinstance(tag, str) and tag not in _interned:
            check_spelling(tag)
    return sum({(tag if isinstance(tag, Tag) else Tag(tag))._word for tag in given})
