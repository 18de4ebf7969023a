"""The torch that the package is built for: the user's, or if there is none, one that pip installs for the build.

pip's build backend asks the two hooks, and CMake runs this file.
"""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

QUESTION = "import sys, torch; print(torch.__version__, torch.__path__[0], sys.base_prefix, sep=';', end='')"


def ask(*, in_build: bool) -> subprocess.CompletedProcess[str]:
    """pip hides the user's packages from a build by means of two variables."""
    hiding = () if in_build else ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in hiding}
    return subprocess.run([sys.executable, "-c", QUESTION], env=environment, capture_output=True, text=True)


def describe() -> str:
    """Its version, its folder and the interpreter's prefix, as a CMake list."""
    for in_build in (False, True):
        if (answer := ask(in_build=in_build)).returncode == 0:
            return answer.stdout
    sys.exit(f"{sys.executable} cannot import torch; install PyTorch first:\n{answer.stderr}")


def get_requires_for_dynamic_metadata(_settings: Any) -> list[str]:
    return ["torch>=2.8"] if ask(in_build=False).returncode else []


def dynamic_metadata(_settings: Any, _project: Any) -> dict[str, list[str]]:
    """What follows a plus names the devices, which do not change the binary interface."""
    return {"dependencies": ["torch==" + describe().partition(";")[0].partition("+")[0]]}


if __name__ == "__main__":
    print(describe(), end="")
