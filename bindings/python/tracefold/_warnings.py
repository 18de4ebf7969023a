"""Telling the caller about a result that may not be what they want, or why there is none."""

from __future__ import annotations

import inspect
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

LONGEST_CAUSE = 200


class OptimizationWarning(UserWarning):
    """The result is usable, but has a weakness. The message gives the cause and a remedy."""


def is_users(frame: FrameType) -> bool:
    """Whether it runs code other than this package's, PyTorch's and the standard library's."""
    package = frame.f_globals.get("__name__", "torch").partition(".")[0]  # PyTorch generates code that has no name.
    return package not in (__package__, "torch") and package not in sys.stdlib_module_names


def calling_frame() -> FrameType:
    """The innermost outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def users_line(frame: FrameType | None) -> str:
    """The innermost of the user's that led to this frame."""
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}" if frame else ""


def warn(sentences: Iterable[str]) -> None:
    """Issues each at the user's line that led here."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and not is_users(frame):
        level, frame = level + 1, frame.f_back
    for sentence in sentences:
        warnings.warn(sentence, OptimizationWarning, stacklevel=level)


def cause_of(error: Exception) -> str:
    """One short line of what may be pages, with the user's line that led to it."""
    cause = textwrap.shorten(str(error).strip().partition("\n")[0] or type(error).__name__, LONGEST_CAUSE)
    places = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    return f"{cause} (at {Path(places[-1][0].f_code.co_filename).name}:{places[-1][1]})" if places else cause
