"""Checks models exported with a free batch against eager execution, and times them beside their traced twins."""

from __future__ import annotations

import statistics
import sys
import time
import warnings
from pathlib import Path

import torch

import tracefold
from bench import zoo
from bench.networks.network import Inputs

TOLERANCE = 1e-3
PAIRS = 200
MOST_SECONDS = 10


def exported(name: str, model: torch.nn.Module) -> Path:
    path = zoo.folder() / f"{name}.pt2"
    if not path.exists():
        inputs = zoo.inputs_for(name, batch=2)
        shapes = torch.export.ShapesCollection()
        batch = torch.export.Dim("batch", max=1024)
        for tensor in inputs:
            shapes[tensor] = {0: batch}
        partial = path.with_suffix(".partial.pt2")
        torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), partial)
        partial.replace(path)
    return path


def seconds_for(module: torch.nn.Module, inputs: Inputs) -> float:
    start = time.perf_counter()
    module(*inputs)
    return time.perf_counter() - start


def measure(name: str) -> tuple[float, float]:
    """The worst error of both targets at two batch sizes, and the median of the ratios of alternating calls."""
    model, inputs = zoo.seeded(name), zoo.inputs_for(name)
    program = tracefold.load(exported(name, model))
    fast, portable = (tracefold.optimize(program, inputs, target=target) for target in ("cpu", "portable"))
    errors = []
    for call in (inputs, zoo.inputs_for(name, batch=3)):
        expected = model(*call)
        errors += [
            float((module(*call) - expected).abs().max() / expected.abs().max()) for module in (fast, portable)
        ]

    twin = tracefold.optimize(tracefold.load(zoo.traced(name)), inputs)
    ratios: list[float] = []
    end = time.monotonic() + MOST_SECONDS
    while len(ratios) < PAIRS and time.monotonic() < end:
        ratios.append(seconds_for(fast, inputs) / seconds_for(twin, inputs))
    return max(errors), statistics.median(ratios)


def main() -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print("| Model | Error | Time of .pt2 over traced |\n|---|---:|---:|")
    errors = []
    with torch.no_grad():
        for name in sys.argv[1:] or zoo.FIRST_TEN:
            error, ratio = measure(name)
            errors.append(error)
            print(f"| {name} | {error:.1e} | {ratio:.3f} |", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
