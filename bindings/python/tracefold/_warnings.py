"""Telling the caller about a result that works, but may not be what they want."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable


class OptimizationWarning(UserWarning):
    """The result is usable, but has a weakness. The message gives the cause and a remedy."""


def warn(sentences: Iterable[str]) -> None:
    """Issues each at the line that called into the package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    for sentence in sentences:
        warnings.warn(sentence, OptimizationWarning, stacklevel=level)
