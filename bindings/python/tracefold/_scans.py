"""`scan` and `associative_scan` in plain ops. A short one of a fixed length is unrolled; any other is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tracefold._numbers import is_symbolic
from tracefold._private import tree_leaves

MOST_UNROLLED = 256

Tensors = Sequence[Tensor]
Loop = Callable[[Any, Any, Tensors], Tensors]  # Takes a condition, a body, and what they carry.


def is_short(length: int) -> bool:
    return not is_symbolic(length) and length <= MOST_UNROLLED


def scan(
    loop: Loop, combine: Any, first: Tensors, inputs: Tensors, others: Sequence[Any] = ()
) -> tuple[Tensor, ...]:
    def step(carried: Tensors, slices: Tensors) -> tuple[Tensors, Tensors]:
        results = tree_leaves(combine(*carried, *slices, *others))
        return results[: len(first)], results[len(first) :]

    length = inputs[0].size(0)
    if is_short(length):
        carried, rows = first, []
        for index in range(length):
            carried, row = step(carried, [x[index] for x in inputs])
            rows.append(row)
        return (*carried, *map(torch.stack, zip(*rows, strict=True)))

    # The first step is taken once more here, for the shapes of its results.
    outputs = [x.new_empty(length, *x.shape) for x in step(first, [x[0] for x in inputs])[1]]

    def body(index: Tensor, *carried: Tensor) -> Tensors:
        following, row = step(carried, [x.index_select(0, index)[0] for x in inputs])
        for output, part in zip(outputs, row, strict=True):
            output.index_copy_(0, index, part[None])
        return (index + 1, *following)

    _, *last = loop(lambda index, *_: index < length, body, (torch.zeros(1, dtype=torch.long), *first))
    return (*last, *outputs)


def unrolled_associative_scan(combine: Any, inputs: Tensors, others: Sequence[Any] = ()) -> list[Tensor]:
    """From left to right, which takes half the work of PyTorch's tree."""
    rows = [[x[0] for x in inputs]]
    for index in range(1, inputs[0].size(0)):
        rows.append(tree_leaves(combine(*rows[-1], *(x[index] for x in inputs), *others)))
    return list(map(torch.stack, zip(*rows, strict=True)))


def associative_scan(loop: Loop, combine: Any, inputs: Tensors, others: Sequence[Any] = ()) -> list[Tensor]:
    def step(*operands: Any) -> Tensors:
        return list(tree_leaves(combine(*operands))) * 2

    if is_short(inputs[0].size(0)) or inputs[0].size(0) == 1:
        return unrolled_associative_scan(combine, inputs, others)
    rest = scan(loop, step, [x[0] for x in inputs], [x[1:] for x in inputs], others)[len(inputs) :]
    return [torch.cat([x[:1], later]) for x, later in zip(inputs, rest, strict=True)]
