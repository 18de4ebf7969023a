"""Refuses a torch other than the one that the extension module was built for, with which it might crash."""

from pathlib import Path

import torch

BUILT_FOR = Path(__file__).with_name("torch_version.txt").read_text().strip()

# What follows a plus names the devices, which do not change the binary interface.
if torch.__version__.partition("+")[0] != BUILT_FOR.partition("+")[0]:
    raise ImportError(
        f"tracefold was built for torch {BUILT_FOR}, but torch {torch.__version__} is installed; "
        "install that version, or build tracefold again with pip install --force-reinstall --no-cache-dir --no-deps"
    )
