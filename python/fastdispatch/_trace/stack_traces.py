"""Stack traces that cost a few tuples to record, and are put into words only when read."""

import sys
from types import CodeType, FrameType

# Innermost first, each with the offset of its instruction: finding the line takes a search.
Frames = tuple[tuple[CodeType, int], ...]

_PACKAGE = __file__.removesuffix("stack_traces.py")[: -len("_trace/")]


def record_frames(outermost: FrameType | None, depth: int = 2) -> Frames:
    """Return the stack from ``depth`` frames up to just inside ``outermost``."""
    frames = []
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None and frame is not outermost:
        frames.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(frames)


def is_users(code: CodeType) -> bool:
    """Whether the code is not this package's."""
    return not code.co_filename.startswith(_PACKAGE)


def format_frames(frames: Frames) -> str:
    """Return the user's frames as a traceback prints them, outermost first."""
    import linecache

    text = ""
    for code, offset in reversed(frames):
        if is_users(code):
            line = next((line for _, end, line in code.co_lines() if offset < end), None)
            text += f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
            if source := linecache.getline(code.co_filename, line or 0).strip():
                text += f"    {source}\n"
    return text
