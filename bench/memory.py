"""The resident memory that loading a saved model and running it adds to a process."""

from __future__ import annotations

from pathlib import Path

import torch

from bench.engines import ENGINES, OURS, Workload, fast_file, onnx_file
from bench.isolation import in_new_process

PEER = "ONNX Runtime"


def resident_megabytes() -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return int(line.split()[1]) * 1024 / 1e6


def added_by(engine: str, work: Workload) -> float:
    import onnxruntime  # noqa: F401  Both engines' code is in place before the first reading.

    torch.set_num_threads(work.threads)
    before = resident_megabytes()
    call = ENGINES[engine](work)
    for _ in range(5):
        call()
    return resident_megabytes() - before


def report(work: Workload) -> str:
    onnx_file(work)
    fast_file(work)
    ours, theirs = (in_new_process(added_by, engine, work) for engine in (OURS, PEER))
    return f"{work.model}: tracefold adds {ours:.0f} MB and {PEER} {theirs:.0f} MB, a ratio of {ours / theirs:.2f}"
