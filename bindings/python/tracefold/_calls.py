"""Example calls, and others like them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Call: TypeAlias = tuple[Any, ...]
# An axis and its size in the example. Tensors that have both in common are resized together.
Axis: TypeAlias = tuple[int, int]

# Few models halve their input more than six times, so a step of this size keeps a size valid.
LARGEST_STRIDE = 64
# Beyond this, several times the size would take too long.
LARGEST_SIZE_TO_MULTIPLY = 32


def copy_of(call: Call) -> Call:
    return copy.deepcopy(tuple(tree_map_only(torch.Tensor, torch.Tensor.detach, call)))


def shapes_of(call: Call) -> str:
    tensors = [leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor)]
    return ", ".join("x".join(map(str, tensor.shape)) or "a scalar" for tensor in tensors)


def with_other_values(call: Call) -> Call:
    """Integers, which may be indices, only change places."""

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if not is_resizable(tensor):
            return tensor
        return tensor.roll(1) * 0.75 if tensor.is_floating_point() else tensor.roll(1)

    return tuple(tree_map_only(torch.Tensor, change, call))


def at_other_sizes(call: Call, accepts: Callable[[Call], bool]) -> None:
    """Offers calls of other sizes. What `accepts` answers shows which axes are free, and keeps the offers few."""
    tensors = [leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor) and is_resizable(leaf)]
    axes = sorted({axis for tensor in tensors for axis in enumerate(tensor.shape)})
    free: list[Axis] = []

    def try_together(group: list[Axis]) -> None:
        if any(accepts(resized(call, dict.fromkeys(group, size))) for size in sizes_like(*group[0])):
            free.extend(group)

    for axis in axes:
        try_together([axis])
    # The sides of a square image, or the length of a sequence and of its mask, may be free only together.
    for size in sorted({size for _, size in axes}):
        tied = [axis for axis in axes if axis[1] == size and axis not in free]
        for first in range(len(tied) - 1):
            if tied[-1] not in free:
                try_together(tied[first:])

    spatial = [axis for axis in free if axis[0] > 0] or free
    # These take the branches that pad, those for one row or one window, and those for what is long.
    uneven = {(axis, size): size + 1 for axis, size in spatial}
    small = {(axis, size): size // 2 if axis > 0 else 1 for axis, size in free if size > 1}
    large = {(axis, size): 5 * size for axis, size in spatial if size <= LARGEST_SIZE_TO_MULTIPLY}
    for sizes in (uneven, small, large):
        if sizes:
            accepts(resized(call, sizes))
    # With height and width swapped, a stale grid still has the right number of elements.
    if images := [tensor for tensor in tensors if tensor.dim() >= 3 and tensor.shape[-2] != tensor.shape[-1]]:
        height, width = list(enumerate(images[0].shape))[-2:]
        accepts(resized(call, {height: width[1], width: height[1]}))


def sizes_like(axis: int, size: int) -> list[int]:
    """Other sizes that a model is likely to take, the cheaper ones first."""
    step = 1 if axis == 0 else math.gcd(size, LARGEST_STRIDE)
    return [other for other in dict.fromkeys((size + step, size // 2, 2 * size)) if other > 0]


def is_resizable(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized) and tensor.numel() > 0


def resized(call: Call, sizes: Mapping[Axis, int]) -> Call:
    """Elements are repeated or cut off, and keep their order, so that indices and padding masks stay valid."""

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        for axis, old in enumerate(tensor.shape if is_resizable(tensor) else ()):
            if (axis, old) in sizes:
                places = torch.arange(new := sizes[axis, old], device=tensor.device)
                tensor = tensor.index_select(axis, places * min(old, new) // new)
        return tensor

    return tuple(tree_map_only(torch.Tensor, resize, call))
