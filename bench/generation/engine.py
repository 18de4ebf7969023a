"""What the comparison asks of an engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY = 512
CONVERSATIONS = 8


class Engine(Protocol):
    file: Path

    def use_threads(self, count: int) -> None: ...

    def __call__(self, ids: Sequence[int], start: int) -> torch.Tensor:
        """Reads tokens from this position on, and returns the logits after the last. Position 0 starts anew."""

    def converse(self, prompts: Sequence[list[int]]) -> Callable[[], object]:
        """Reads the prompts. Each call of the result gives every conversation its likeliest next token."""
