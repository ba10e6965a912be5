"""Values that stand for a bool or an int until something needs to know which."""


class SymBool:
    """A ``bool`` parameter calls `guard`. A ``SymBool`` parameter passes the object on."""

    __module__ = "fastdispatch"
    __slots__ = ()

    def guard(self) -> bool:
        """Return the concrete value. A tracer records here that its result depends on it."""
        raise NotImplementedError(f"{type(self).__name__} must define guard()")

    def __bool__(self) -> bool:
        return bool(self.guard())


class SymInt:
    """An ``int`` parameter calls `guard`. A ``SymInt`` parameter passes the object on."""

    __module__ = "fastdispatch"
    __slots__ = ()

    def guard(self) -> int:
        """Return the concrete value. A tracer records here that its result depends on it."""
        raise NotImplementedError(f"{type(self).__name__} must define guard()")

    def __index__(self) -> int:
        return self.guard().__index__()

    def __bool__(self) -> bool:
        return bool(self.guard())


class SymFloat:
    """For a trace's float results, which a ``float`` parameter reads through ``__float__``."""

    __slots__ = ()
