"""The share of tracefold's time that goes to ops which it leaves to ATen."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import torch

from bench.command import tracefold
from bench.workload import Workload


def runs_on_aten(kernel: str) -> bool:
    """A profile says `aten add` or `aten::gru` inside a program, and `TorchScript aten::add` outside."""
    return kernel.removeprefix("TorchScript ").startswith("aten")


def aten_share(work: Workload) -> float:
    with tempfile.TemporaryDirectory() as folder:
        examples = Path(folder) / "examples.pt"
        torch.save([work.inputs], examples)
        options = "--examples", examples, "--threads", work.threads, "--seconds", 0.001, "--profile", "--json"
        steps = json.loads(tracefold("bench", work.traced(), *options))["profile"]["steps"]
    return float(sum(step["share"] for step in steps if runs_on_aten(step["kernel"])))
