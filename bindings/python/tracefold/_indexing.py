"""`tensor[index]` as ops. PyTorch's own indexing looks at the sizes, and drops a slice that happens to take all."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from tracefold._numbers import is_symbolic
from tracefold._ops import Ops
from tracefold._queries import aten, item, query, tensor_of


def parts_of(ops: Ops, index: Any) -> list[Any]:
    """Numbers, slices, tensors, None and Ellipsis."""

    def is_sequence(value: Any) -> bool:
        return isinstance(value, list | tuple | range) or (hasattr(value, "__array_interface__") and value.ndim > 0)

    def is_part(value: Any) -> bool:
        return isinstance(value, Tensor | slice | None) or value is ... or is_sequence(value)

    def normal(part: Any) -> Any:
        if isinstance(part, slice):
            return slice(
                *(bound if bound is None else integer(ops, bound) for bound in (part.start, part.stop, part.step))
            )
        if is_sequence(part):
            tensor = tensor_of(ops, torch.tensor, part)
            return tensor if is_mask(tensor) else ops.call(aten.to.dtype, tensor, torch.long)
        if isinstance(part, Tensor):
            return part if is_mask(part) or ops.recorder.rank(part) else integer(ops, part)
        return part if part is None or part is ... or isinstance(part, bool) else integer(ops, part)

    is_tuple = isinstance(index, tuple) or (isinstance(index, list) and any(map(is_part, index)))
    return [normal(part) for part in (index if is_tuple else [index])]


def is_mask(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bool, torch.uint8)


def integer(ops: Ops, value: Any) -> Any:
    number = item(ops, None, value) if isinstance(value, Tensor) else value
    return number if is_symbolic(number) and isinstance(number, int) else operator.index(number)


def axes_of(ops: Ops, part: Any) -> int:
    if isinstance(part, Tensor) and is_mask(part):
        return ops.recorder.rank(part)
    return 0 if part is None or part is ... or isinstance(part, bool) else 1


def split_index(ops: Ops, tensor: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the numbers, the slices and the new axes give, and the tensors that then index it."""
    parts, axis = parts_of(ops, index), 0
    indices: list[Tensor | None] = []
    for place, part in enumerate(parts):
        if part is ...:
            skipped = ops.recorder.rank(tensor) - axis - sum(axes_of(ops, later) for later in parts[place + 1 :])
            axis, indices = axis + skipped, indices + [None] * skipped
        elif isinstance(part, slice):
            if any(bound is not None for bound in (part.start, part.stop, part.step)):
                start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
                tensor = ops.call(aten.slice.Tensor, tensor, axis, start, part.stop, step)
            axis, indices = axis + 1, [*indices, None]
        elif not axes_of(ops, part):
            tensor = ops.call(aten.unsqueeze.default, tensor, axis)
            mask = (
                None if part is None else ops.call(aten.reshape.default, tensor_of(ops, torch.as_tensor, part), [1])
            )
            axis, indices = axis + 1, [*indices, mask]
        elif isinstance(part, Tensor):
            axis, indices = axis + axes_of(ops, part), [*indices, part]
        else:
            tensor = ops.call(aten.select.int, tensor, axis, part)
    if axis > tensor.dim():
        raise IndexError(f"too many indices for tensor of dimension {tensor.dim()}")
    while indices and indices[-1] is None:
        indices.pop()
    return tensor, indices


@query(Tensor.__getitem__)
def get_item(ops: Ops, _: Any, tensor: Tensor, index: Any) -> Any:
    view, indices = split_index(ops, tensor, index)
    if indices:
        return ops.call(aten.index.Tensor, view, indices)
    return ops.call(aten.alias.default, view) if view is tensor else view


@query(Tensor.__setitem__)
def set_item(ops: Ops, _: Any, tensor: Tensor, index: Any, value: Any) -> None:
    view, indices = split_index(ops, tensor, index)
    if not isinstance(value, Tensor):
        if not indices:
            ops.call(aten.fill_.Scalar, view, value)
            return
        value = ops.call(aten.scalar_tensor.default, value, dtype=tensor.dtype, device=tensor.device)
    used = [part for part in indices if part is not None]
    rank = view.dim() - sum(axes_of(ops, part) for part in used)
    rank += max((1 if is_mask(part) else part.dim() for part in used), default=0)
    for _ in range(value.dim() - rank):  # PyTorch allows further leading axes of size 1.
        value = ops.call(aten.squeeze.dim, value, 0)
    if indices:
        ops.call(aten.index_put_.default, view, indices, value)
    else:
        ops.call(aten.copy_.default, view, value)
