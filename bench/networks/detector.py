"""A one-stage object detector, in the manner of the YOLO family."""

# mypy: allow-subclassing-any

from __future__ import annotations

import torch
from torch import nn

CLASSES = 80
BINS = 16  # The distance to each of a box's four sides is a distribution over this many steps.


def conv_norm_silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


def halving(inputs: int, outputs: int) -> nn.Module:
    return conv_norm_silu(inputs, outputs, kernel=3, stride=2)


class SplitBlock(nn.Module):
    """Half of the channels go through a residual block, and the other half around it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv_norm_silu(inputs, outputs)
        self.inner = nn.Sequential(conv_norm_silu(half, half, 3), conv_norm_silu(half, half, 3))
        self.leave = conv_norm_silu(3 * half, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        around, through = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([around, through, through + self.inner(through)], 1))


class PoolingPyramid(nn.Module):
    """Mixes a map with its maxima over ever wider windows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = conv_norm_silu(width, width // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.leave = conv_norm_silu(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = [self.enter(x)]
        for _ in range(3):
            maps.append(self.pool(maps[-1]))
        return self.leave(torch.cat(maps, 1))


class Merge(nn.Module):
    """Doubles the size of a coarse map, and mixes it into a finer one."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.grow = nn.Upsample(scale_factor=2)
        self.mix = SplitBlock(coarse + fine, fine)

    def forward(self, coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
        return self.mix(torch.cat([self.grow(coarse), fine], 1))


class Detector(nn.Module):
    """For each cell of three maps: the distances to the sides of a box, and a score for each class."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            halving(3, 16), halving(16, 32), SplitBlock(32, 32), halving(32, 64), SplitBlock(64, 64)
        )
        self.middle = nn.Sequential(halving(64, 128), SplitBlock(128, 128))
        self.coarse = nn.Sequential(halving(128, 256), SplitBlock(256, 256), PoolingPyramid(256))
        self.into_middle = Merge(256, 128)
        self.into_fine = Merge(128, 64)
        self.heads = nn.ModuleList(
            nn.Sequential(conv_norm_silu(width, 64, 3), nn.Conv2d(64, 4 * BINS + CLASSES, 1))
            for width in (64, 128, 256)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.into_middle(coarse, middle)
        fine = self.into_fine(middle, fine)
        cells = [head(level).flatten(2) for head, level in zip(self.heads, (fine, middle, coarse), strict=True)]
        sides, classes = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        chances = sides.unflatten(1, (4, BINS)).softmax(2)
        distances = (chances * torch.arange(float(BINS)).view(BINS, 1)).sum(2)
        return torch.cat([distances, classes.sigmoid()], 1)
