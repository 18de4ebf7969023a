"""Checks the engines' outputs on one workload, and times them in alternating rounds."""

from __future__ import annotations

import statistics
import time
import warnings
from dataclasses import dataclass

import torch

from bench.engines import REDUCED, Engine, eager
from bench.results import Result
from bench.workload import Call, Workload, tensors

WARM_UP_CALLS = 3
# An engine's idle threads spin for a while, and would slow the next engine. OpenMP's do so for 0.2 s.
SETTLE_SECONDS = 0.25
REDUCED_TOLERANCE = 0.5  # It only tells 16 bits from garbage. The table shows the error.


@dataclass(frozen=True)
class Method:
    tolerance: float  # Of the largest difference from eager execution, over its largest magnitude.
    rounds: int  # With none, the engines are loaded and checked, but not timed.
    seconds: float  # For each engine in each round.


def first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0]


def error_after_warm_up(call: Call, expected: torch.Tensor) -> float:
    for _ in range(WARM_UP_CALLS):
        output = tensors(call())[0]
    return float((output.reshape(expected.shape) - expected).abs().max() / expected.abs().max())


def time_round(call: Call, seconds: float) -> list[float]:
    call()  # The engine before it has emptied the caches.
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return times


def measure(work: Workload, engines: dict[str, Engine], method: Method) -> Result:
    """It changes PyTorch's settings for good, so give it a process of its own."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(work.threads)
    torch.set_grad_enabled(False)
    result = Result(work.model, work.batch, work.threads)
    expected = tensors(work.call(eager(work))())[0]
    calls = {}
    for name, engine in engines.items():
        try:
            call = work.call(engine(work))
            result.errors[name] = error_after_warm_up(call, expected)
        except Exception as error:  # Each engine has its own kinds, and one that fails must not stop the others.
            result.failures[name] = first_line(error)
            continue
        if result.errors[name] <= (REDUCED_TOLERANCE if name in REDUCED else method.tolerance):
            calls[name] = call
        else:
            result.failures[name] = f"its output is off by {result.errors[name]:.1e}"
    times: dict[str, list[float]] = {}
    for _ in range(method.rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS if work.threads > 1 else 0)
            times.setdefault(name, []).extend(time_round(call, method.seconds))
    result.milliseconds = {name: 1000 * statistics.median(values) for name, values in times.items()}
    return result
