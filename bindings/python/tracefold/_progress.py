"""The progress of long work, drawn as the command draws it."""

from __future__ import annotations

import sys

WIDTH = 30


def show_progress(task: str, done: int, total: int) -> None:
    """A terminal or a notebook gets a bar, and a log only the last line."""
    if sys.stderr is None:
        return
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        bar = "#" * (WIDTH * done // total)
        print(
            f"\r{task} [{bar:<{WIDTH}}] {done} of {total}", end="\n" * (done == total), file=sys.stderr, flush=True
        )
    elif done == total:
        print(f"{task}: {done} of {total}", file=sys.stderr)
