"""The model as `tracefold.decoder` makes it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import tracefold
from bench import command
from bench.generation.engine import CAPACITY, CONVERSATIONS

PAGE_TOKENS = 16


class Tracefold:
    """With narrow weights, its cache is in float16, as llama.cpp's is."""

    def __init__(self, folder: Path, model: torch.nn.Module, weights: str | None) -> None:
        self.file = folder / f"{weights or 'fp32'}.pt"
        dtype = torch.float16 if weights else torch.float32
        if not self.file.exists() or self.file.stat().st_mtime < command.LIBRARY.stat().st_mtime:
            made = tracefold.decoder(
                model, CONVERSATIONS, CAPACITY, cache_dtype=dtype, weights=weights, verify=False
            )
            tracefold.save(made, self.file)
        self.module = tracefold.load(self.file)
        self._generator = tracefold.Generator(self.module, prefix_bytes=0)
        self._table = torch.arange(CAPACITY // PAGE_TOKENS)[None]
        channels = json.loads(self.module.tracefold_decoder)["cache_channels"]
        self._cache = torch.zeros(self._table.numel(), channels, PAGE_TOKENS, dtype=dtype)

    def use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def __call__(self, ids: Sequence[int], start: int) -> torch.Tensor:
        positions, last = torch.arange(start, start + len(ids)), torch.tensor([len(ids) - 1])
        return self.module(
            torch.tensor(ids), positions, torch.zeros_like(positions), self._table, last, self._cache
        )[0]

    def converse(self, prompts: Sequence[list[int]]) -> Callable[[], object]:
        streams = [self._generator.stream(prompt, stop=[]) for prompt in prompts]
        for stream in streams:
            next(stream)

        def step() -> object:
            self._generator.step()
            return [stream.take() for stream in streams]

        return step
