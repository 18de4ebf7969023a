"""The built command and library."""

from __future__ import annotations

import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
COMMAND = BUILD / "bin" / "tracefold"
LIBRARY = BUILD / "lib" / "libtracefold.so"


def tracefold(*arguments: object) -> str:
    """Returns the standard output, and raises with the command's message if it fails."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout
