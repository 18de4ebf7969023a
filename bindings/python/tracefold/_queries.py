"""The calls by which Python learns something about a tensor, or makes one of what it has learned."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tracefold._numbers import is_symbolic, plain, value_of
from tracefold._ops import Ops, flat, mapped

Query = Callable[..., Any]
QUERIES: dict[Any, Query] = {}
MOST_LISTED_ELEMENTS = 1024

aten = torch.ops.aten


def query(*functions: Any) -> Callable[[Query], Query]:
    """The handler gets the `Ops`, the function that was called, and its arguments."""

    def register(handler: Query) -> Query:
        QUERIES.update(dict.fromkeys(functions, handler))
        return handler

    return register


@query(Tensor.size, Tensor.shape.__get__, aten.sym_size, aten.sym_size.int)
def size(ops: Ops, _: Any, tensor: Tensor, dim: Any = None) -> Any:
    if dim is not None:
        return ops.recorder.size(tensor, plain(dim))
    return torch.Size([ops.recorder.size(tensor, axis) for axis in range(ops.recorder.rank(tensor))])


@query(Tensor.__len__)
def length(ops: Ops, function: Any, tensor: Tensor) -> Any:
    return ops.recorder.size(tensor, 0) if tensor.dim() else function(tensor)


@query(Tensor.dim, Tensor.ndimension, Tensor.ndim.__get__)
def rank(ops: Ops, _: Any, tensor: Tensor) -> int:
    return ops.recorder.rank(tensor)


@query(Tensor.numel, Tensor.nelement, torch.numel, aten.sym_numel, aten.sym_numel.default)
def count(ops: Ops, _: Any, tensor: Tensor) -> Any:
    return math.prod(size(ops, None, tensor))


@query(Tensor.nbytes.__get__)
def count_bytes(ops: Ops, _: Any, tensor: Tensor) -> Any:
    return count(ops, None, tensor) * tensor.itemsize


@query(Tensor.stride, aten.sym_stride, aten.sym_stride.int)
def stride(ops: Ops, _: Any, tensor: Tensor, dim: Any = None) -> Any:
    if dim is None:
        return tuple(stride(ops, None, tensor, axis) for axis in range(ops.recorder.rank(tensor)))
    return layout(ops, "aten::stride.int", tensor, tensor.stride(plain(dim)), plain(dim))


@query(Tensor.storage_offset, aten.sym_storage_offset, aten.sym_storage_offset.default)
def storage_offset(ops: Ops, _: Any, tensor: Tensor) -> Any:
    return layout(ops, "aten::storage_offset", tensor, tensor.storage_offset())


@query(Tensor.is_contiguous)
def is_contiguous(ops: Ops, function: Any, tensor: Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    value = function(tensor, memory_format=memory_format)
    return bool(layout(ops, "aten::is_contiguous.memory_format", tensor, value, memory_format))


def layout(ops: Ops, name: str, tensor: Tensor, value: Any, *arguments: Any) -> Any:
    return ops.recorder.query(name, tensor, value, *arguments) if ops.recorder.known(tensor).level else value


@query(Tensor.contiguous)
def contiguous(ops: Ops, _: Any, tensor: Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    """The method calls no op for a tensor that happens to be contiguous."""
    return ops.call(aten.contiguous.default, tensor, memory_format=memory_format)


@query(Tensor.item)
def item(ops: Ops, _: Any, tensor: Tensor) -> Any:
    with ops.unseen():
        value = tensor.item()
    number = ops.item(tensor, value)
    return bool(number) if isinstance(value, bool) else number


@query(Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero)
def truth(ops: Ops, _: Any, tensor: Tensor) -> bool:
    with ops.unseen():
        value = bool(tensor)
    return bool(ops.item(tensor, value))


@query(Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.__complex__)
def number(ops: Ops, function: Any, tensor: Tensor) -> Any:
    with ops.unseen():
        value = function(tensor)
    return plain(ops.item(tensor, value))


@query(Tensor.tolist)
def to_list(ops: Ops, function: Any, tensor: Tensor) -> Any:
    if not ops.recorder.level_of(tensor):
        with ops.unseen():
            return function(tensor)
    if tensor.numel() > MOST_LISTED_ELEMENTS:
        ops.recorder.refuse(f"Python reads more than {MOST_LISTED_ELEMENTS} elements of a tensor as a list")
    if not ops.recorder.rank(tensor):
        return item(ops, None, tensor)
    return [to_list(ops, function, part) for part in ops.call(aten.unbind.int, tensor)]


@query(Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage)
def memory(ops: Ops, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if ops.recorder.level_of(tensor):
        ops.recorder.refuse(f"a tensor's elements leave PyTorch through {function.__name__}")
    with ops.unseen():
        return function(tensor, *args, **kwargs)


@query(Tensor.__repr__, Tensor.__format__)
def text(ops: Ops, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with ops.unseen():
        return function(tensor, *args, **kwargs)


@query(Tensor.__deepcopy__)
def copy(ops: Ops, _: Any, tensor: Tensor, memo: Any) -> Any:
    return ops.call(aten.clone.default, tensor)


@query(Tensor.data.__get__)
def data(ops: Ops, _: Any, tensor: Tensor) -> Any:
    return ops.call(aten.detach.default, tensor)


@query(Tensor.data.__set__)
def set_data(ops: Ops, _: Any, tensor: Tensor, source: Tensor) -> None:
    if source.dtype != tensor.dtype:
        ops.recorder.refuse("an assignment to .data changes a tensor's dtype", "assign the tensor itself")
    ops.call(aten.set_.source_Tensor, tensor, source)


@query(torch.tensor, torch.as_tensor, torch.asarray)
def tensor_of(ops: Ops, function: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would read the numbers and the tensors in a list, unseen."""
    if isinstance(data, Tensor) or not any(is_symbolic(x) or isinstance(x, Tensor) for x in flat(data)):
        return ops.call(function, data, *args, **kwargs)
    with ops.unseen():
        like = function(mapped(value_of, data), *args, **kwargs)

    def build(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return ops.call(aten.stack.default, list(map(build, part)))
        if isinstance(part, Tensor):
            return ops.call(aten.to.dtype, ops.call(aten.reshape.default, part, []), like.dtype, False, True)
        return ops.call(aten.scalar_tensor.default, part, dtype=like.dtype, device=like.device)

    return build(data)


@query(Tensor.new_tensor)
def new_tensor(ops: Ops, _: Any, like: Tensor, data: Any, **kwargs: Any) -> Any:
    given = {name: value for name, value in kwargs.items() if value is not None}
    return tensor_of(ops, torch.tensor, data, **{"dtype": like.dtype, "device": like.device, **given})
