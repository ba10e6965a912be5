"""Telling which pickler is asking, since none says so to the object that it saves."""

from types import FrameType


def pickler_modules(frame: FrameType) -> list[str]:
    """Return the modules of a pickler's class and bases, given the caller of a reducer.

    A pickler in C has no frame, but cloudpickle and its vendored copies wrap ``dump`` in Python.
    """
    is_method = frame.f_code.co_name in ("dump", "save")
    pickler = frame.f_locals.get("self") if is_method else None
    classes = type(pickler).__mro__
    is_pickler = any(each.__module__ in ("pickle", "_pickle") for each in classes)
    return [each.__module__ for each in classes] if is_pickler else []
