"""A U-Net, on images or on volumes."""

# mypy: allow-subclassing-any

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import nn

Layer = Callable[..., nn.Module]


@dataclass(frozen=True)
class Layers:
    conv: Layer
    transposed_conv: Layer
    pool: Layer
    norm: Layer
    activation: Layer

    def block(self, inputs: int, outputs: int) -> nn.Module:
        block = nn.Sequential()
        for width in (inputs, outputs):
            block.extend([self.conv(width, outputs, 3, padding=1), self.norm(outputs), self.activation()])
        return block


# As in diffusion models.
FOR_IMAGES = Layers(nn.Conv2d, nn.ConvTranspose2d, nn.MaxPool2d, partial(nn.GroupNorm, 8), nn.SiLU)
# As in the segmentation of medical scans.
FOR_VOLUMES = Layers(
    nn.Conv3d, nn.ConvTranspose3d, nn.MaxPool3d, partial(nn.InstanceNorm3d, affine=True), nn.LeakyReLU
)


class Level(nn.Module):
    """Works at half the size with more channels, and mixes the result into its input."""

    def __init__(self, layers: Layers, outer: int, inner: int, below: nn.Module) -> None:
        super().__init__()
        self.down = nn.Sequential(layers.pool(2), layers.block(outer, inner))
        self.below = below
        self.up = layers.transposed_conv(inner, outer, 2, stride=2)
        self.mix = layers.block(2 * outer, outer)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.mix(torch.cat([self.up(self.below(self.down(x))), x], 1))


def unet(layers: Layers, widths: Sequence[int]) -> nn.Module:
    """From three channels to four. `widths` has the channels of each level, the finest first."""
    levels = nn.Identity()
    for inner, outer in pairwise(reversed(widths)):
        levels = Level(layers, outer, inner, below=levels)
    return nn.Sequential(layers.block(3, widths[0]), levels, layers.conv(widths[0], 4, 1))
