"""Checks and times one case."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

import tracefold
from bench.libraries.cases import CASES, Case

ROUNDS = 5


def seconds_for(call: Callable[[], object], least: float = 0) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < least:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def medians(*calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """In alternating rounds."""
    times = [[seconds_for(call, least=0.2) for call in calls] for _ in range(rounds)]
    return [statistics.median(of_call) for of_call in zip(*times, strict=True)]


def own_times(case: Case) -> list[float]:
    """Of the backend, of `optimize`, and of PyTorch's default backend."""
    engines = [
        torch.compile(copy.deepcopy(case.model), backend="tracefold"),
        tracefold.optimize(case.model, example_kwargs=case.keywords),
        torch.compile(copy.deepcopy(case.model)),
    ]
    calls = [partial(engine, **case.keywords) for engine in engines]
    for call in calls * 3:
        call()
    return medians(*calls)


def first_pass(case: Case, backend: str) -> float:
    torch.compiler.reset()
    for part in filter(None, (case.compiled, case.encoder)):
        part.compile(backend=backend, dynamic=True)
    return seconds_for(case.serve)


def end_to_end(case: Case) -> tuple[float, float, float]:
    """The gain over eager, and the time of the first pass: ours, and that of a backend that does nothing."""

    def serve_eagerly() -> list[torch.Tensor]:
        with torch.compiler.set_stance("force_eager"):
            return case.serve()

    expected = serve_eagerly()
    least, first = first_pass(case, "eager"), first_pass(case, "tracefold")
    for actual, wanted in zip(case.serve(), expected, strict=True):
        torch.testing.assert_close(
            actual, wanted, rtol=0, atol=1e-3 * wanted.abs().max().item() * wanted.is_floating_point()
        )
    eager, ours = medians(serve_eagerly, case.serve, rounds=3)
    return eager / ours, first, least


def row(name: str, threads: int) -> str:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    case = CASES[name]()
    backend, optimized, default = own_times(case)
    gain, first, least = end_to_end(case)
    ratios = f"{backend / optimized:.2f} | {default / backend:.2f} | {gain:.2f}"
    return f"| {name} | {ratios} | {first:.1f} | {first / least:.2f} |"
