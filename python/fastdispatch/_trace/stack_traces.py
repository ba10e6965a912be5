"""Stack traces that cost a few tuples to record, and are put into words only when read."""

import sys
from types import CodeType, FrameType

# Innermost first.
Frames = tuple[tuple[CodeType, int], ...]

_PACKAGE = __file__.removesuffix("stack_traces.py")[: -len("_trace/")]


def record_frames(outermost: FrameType | None) -> Frames:
    """Return the caller's stack, out to ``outermost``, which is left out."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        frames.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return tuple(frames)


def format_frames(frames: Frames) -> str:
    """Return the user's frames as a traceback prints them, outermost first."""
    import linecache

    text = ""
    for code, line in reversed(frames):
        if not code.co_filename.startswith(_PACKAGE):
            text += f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
            if source := linecache.getline(code.co_filename, line or 0).strip():
                text += f"    {source}\n"
    return text
