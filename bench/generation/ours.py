"""The model as a user of examples/generate makes it."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import tracefold
from bench import command
from bench.generation.engine import CAPACITY, MODEL


def exported(folder: Path) -> Path:
    path = folder / "model.pt2"
    if not path.exists():
        script, partial = command.BUILD.parent / "examples/generate/export.py", folder / "partial.pt2"
        subprocess.run([sys.executable, script, MODEL, partial, f"--capacity={CAPACITY}"], check=True)
        partial.replace(path)
    return path


class Tracefold:
    def __init__(self, folder: Path, weights: str | None) -> None:
        self.file = folder / f"{weights or 'fp32'}.pt"
        if not self.file.exists() or self.file.stat().st_mtime < command.LIBRARY.stat().st_mtime:
            flags = ["--weights", weights] if weights else []
            command.tracefold("optimize", exported(folder), "-o", self.file, "--no-verify", *flags)
        self.module = tracefold.load(self.file)

    def use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def __call__(self, ids: Sequence[int], start: int) -> torch.Tensor:
        return self.module(torch.tensor([ids]), torch.arange(start, start + len(ids)))[0, -1]
