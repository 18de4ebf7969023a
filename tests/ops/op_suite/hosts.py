"""Models around a sample. The cpu target compiles only code with layers, so each puts the op between some."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from op_suite.subjects import Sample, tensors_in

WIDEST_LAYER = 512


class Host(nn.Module):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.function = sample.make_function()
        self._leaves, self._nesting = tree_flatten(sample.arguments)

    def inputs_for(self, sample: Sample) -> list[torch.Tensor]:
        raise NotImplementedError

    def call_with(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """These take the place of the sample's first tensors."""
        given = list(tensors)
        leaves = [given.pop(0) if given and isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        positional, keywords = tree_unflatten(leaves, self._nesting)
        results = tensors_in(self.function(*positional, **keywords))
        if not results:
            raise ValueError("the op returns no tensor")
        return results


class Beside(Host):
    """The op reads the model's inputs, strides and all. Two layers on another input run before and after it."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self.first, self.last = nn.Linear(3, 5), nn.Linear(5, 2)

    def inputs_for(self, sample: Sample) -> list[torch.Tensor]:
        return [torch.randn(2, 3), *sample.tensors()]

    def forward(self, other: torch.Tensor, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        hidden = self.first(other).tanh()
        return (*self.call_with(*tensors), self.last(hidden))


class Between(Host):
    """The op reads a layer's result, in the runtime's layout, and constants. Another layer reads what it gives."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        x = sample.tensors()[0]
        self.first = identity_layer(x)
        result = self.call_with(x.clone())[0]
        self.last = nn.Linear(result.shape[-1], 2) if suits_a_layer(result) else None

    @staticmethod
    def takes(sample: Sample) -> bool:
        return any(map(suits_a_layer, sample.tensors()[:1]))

    def inputs_for(self, sample: Sample) -> list[torch.Tensor]:
        return sample.tensors()[:1]

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.call_with(self.first(x))
        return tuple(results) if self.last is None else (*results, self.last(results[0]))


def suits_a_layer(x: torch.Tensor) -> bool:
    is_dense_float = x.dtype == torch.float32 and x.layout == torch.strided
    return bool(is_dense_float and x.dim() > 0 and x.numel() > 0 and max(x.shape) <= WIDEST_LAYER)


def identity_layer(x: torch.Tensor) -> Any:
    """It keeps the values, which may have to be positive, sorted or symmetric."""
    if x.dim() in (3, 4):
        layer = (nn.Conv1d if x.dim() == 3 else nn.Conv2d)(x.shape[1], x.shape[1], 1, bias=False)
        nn.init.dirac_(layer.weight)
    else:
        layer = nn.Linear(x.shape[-1], x.shape[-1], bias=False)
        nn.init.eye_(layer.weight)
    return layer
