"""The resident memory that loading a saved model and running it adds to a process."""

from __future__ import annotations

from pathlib import Path

import torch

from bench.engines import ENGINES, ONNX_RUNTIME, OURS, fast_file
from bench.isolation import in_new_process
from bench.onnx_files import onnx_file
from bench.workload import Workload


def resident_megabytes(process: int | str = "self") -> float:
    line = next(
        line for line in Path(f"/proc/{process}/status").read_text().splitlines() if line.startswith("VmRSS")
    )
    return int(line.split()[1]) * 1024 / 1e6


def added_by(engine: str, work: Workload) -> float:
    import onnxruntime  # noqa: F401  Both engines' code is in place before the first reading.

    torch.set_num_threads(work.threads)
    torch.set_grad_enabled(False)
    before = resident_megabytes()
    call = work.call(ENGINES[engine](work))
    for _ in range(5):
        call()
    return resident_megabytes() - before


def report(work: Workload) -> str:
    onnx_file(work)
    fast_file(work)
    ours, theirs = (in_new_process(added_by, engine, work) for engine in (OURS, ONNX_RUNTIME))
    added = f"{OURS} adds {ours:.0f} MB and {ONNX_RUNTIME} {theirs:.0f} MB"
    return f"{work.model}: {added}, a ratio of {ours / theirs:.2f}"
