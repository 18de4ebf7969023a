"""Times engines in alternating rounds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch

from bench.generation.engine import Engine
from bench.generation.quality import PROMPT

STEPS = 32
STEPS_OF_TURN = 8
SETTLE_SECONDS = 0.25  # An engine's idle threads spin for a while, and would slow the next engine.


class Seconds(NamedTuple):
    prompt: float
    token: float


def seconds_for(clock: Callable[[], float], call: Callable[[], object]) -> float:
    start = clock()
    call()
    return clock() - start


def time_engines(
    engines: Sequence[Engine], ids: list[int], threads: int, rounds: int, clock: Callable[[], float]
) -> list[Seconds]:
    """Medians. The first round warms up."""
    prompts: list[list[float]] = [[] for _ in engines]
    tokens: list[list[float]] = [[] for _ in engines]
    for _ in range(1 + rounds):
        for engine, prompt, token in zip(engines, prompts, tokens, strict=True):
            engine.use_threads(threads)
            time.sleep(SETTLE_SECONDS if threads > 1 else 0)
            prompt.append(seconds_for(clock, partial(engine, ids[:PROMPT], 0)))
            token += [seconds_for(clock, partial(engine, [ids[i]], i)) for i in range(PROMPT, PROMPT + STEPS)]
    return [
        Seconds(statistics.median(prompt[1:]), statistics.median(token[STEPS:]))
        for prompt, token in zip(prompts, tokens, strict=True)
    ]


def tokens_per_second(
    engines: Sequence[Engine], prompts: list[list[int]], threads: int, rounds: int
) -> list[float]:
    """Of all the conversations together, from the median step. The engines take turns, a few steps at a time."""
    for engine in engines:
        engine.use_threads(threads)
    steps = [engine.converse(prompts) for engine in engines]
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(rounds):
        for step, seconds in zip(steps, times, strict=True):
            time.sleep(SETTLE_SECONDS if threads > 1 else 0)
            seconds += [seconds_for(time.perf_counter, step) for _ in range(STEPS_OF_TURN)]
    return [len(prompts) / statistics.median(seconds) for seconds in times]


def bytes_per_second(threads: int, clock: Callable[[], float]) -> float:
    """The best rate at which PyTorch reads memory that no cache holds."""
    torch.set_num_threads(threads)
    matrix = torch.ones(1 << 15, 1 << 12)
    readers = (matrix.sum, partial(matrix.mv, matrix[0]), partial(matrix.flatten().dot, matrix.flatten()))
    return float(matrix.nbytes / min(seconds_for(clock, read) for read in readers * 4))
