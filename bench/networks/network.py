"""What describes a network, and the parts that networks of all kinds use."""

# mypy: allow-subclassing-any

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

Inputs = tuple[torch.Tensor, ...]
InputMaker = Callable[[int], Inputs]  # From the size of the batch.


@dataclass(frozen=True)
class Transformer:
    """What ONNX Runtime's transformer optimizer must be told. `family` is one of its model types."""

    family: str
    heads: int
    width: int


@dataclass(frozen=True)
class Network:
    """A module that returns one tensor, and its inputs. Both draw from PyTorch's global generator."""

    build: Callable[[], nn.Module]
    inputs: InputMaker
    transformer: Transformer | None = None


class FirstOutput(nn.Module):
    """Wraps a model that returns a dict."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return next(iter(self.model(*inputs).values()))


class Residual(nn.Sequential):
    """Adds its input to the output of its layers."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def from_transformers(model: str, config: str, **settings: object) -> nn.Module:
    """The first output of a model of Hugging Face's, from the names of its class and of its config's."""
    import transformers

    return FirstOutput(getattr(transformers, model)(getattr(transformers, config)(**settings)))


def noise(*sizes: int) -> InputMaker:
    return lambda batch: (torch.randn(batch, *sizes),)


def image(side: int) -> InputMaker:
    return noise(3, side, side)


def tokens(length: int) -> InputMaker:
    return lambda batch: (torch.randint(1000, 30000, (batch, length)),)


def padded_tokens(length: int) -> InputMaker:
    """Tokens and their mask. The last sixteenth of them is padding."""
    mask = (torch.arange(length) < length - length // 16).long()
    return lambda batch: (*tokens(length)(batch), mask.repeat(batch, 1))
