"""What the engines are timed on: a model with its inputs, and the files that it is converted to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench import zoo
from bench.networks.network import Inputs, Transformer

# A call returns a tensor or a sequence of arrays, in its engine's own types: converting is no part of its time.
Call = Callable[[], Any]
# A model that an engine has loaded. It converts inputs, and returns the call on them.
Loaded = Callable[[Inputs], Call]


def tensors(outputs: Any) -> Inputs:
    """What a call returned, without copies."""
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(map(torch.as_tensor, outputs))


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """Writes the file unless it exists. An interrupted run leaves nothing under its name."""
    if not path.exists():
        partial = path.with_suffix(f".partial{path.suffix}")
        write(partial)
        partial.replace(path)
    return path


@dataclass(frozen=True)
class Workload:
    """One call of a model of the zoo, at a fixed shape, which suits the peers best."""

    model: str
    batch: int
    threads: int

    @property
    def inputs(self) -> Inputs:
        """The example that the model is traced and exported with."""
        return zoo.inputs_for(self.model, self.batch)

    @property
    def free_axes(self) -> list[dict[int, str]]:
        """For each input, the axes whose sizes change between calls. Axes of one name have one size."""
        return [{} for _ in self.inputs]

    @property
    def transformer(self) -> Transformer | None:
        return zoo.TRANSFORMERS.get(self.model)

    def module(self) -> nn.Module:
        return zoo.seeded(self.model)

    def traced(self) -> Path:
        return zoo.traced(self.model)

    def call(self, loaded: Loaded) -> Call:
        """What is timed. Its first output is checked."""
        return loaded(self.inputs)

    def file(self, suffix: str) -> Path:
        """Where a conversion is kept."""
        return zoo.folder() / f"{self.model.replace('/', '_')}_b{self.batch}{suffix}"
