"""Gives the results of a graph from torch.compile the strides and the shared memory that PyTorch's have.

The Python code after a graph break may take a view that only that layout allows, or write to one result and read
another.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from tracefold._calls import Call
from tracefold._native import Error
from tracefold._private import is_dense_with_values, memory_of, python_code_of

Restore: TypeAlias = Callable[[Call, Sequence[Any]], list[Any]]


class Placement(NamedTuple):
    """Where some results lie in one block of memory, as PyTorch's symbolic tensors have it."""

    places: list[int]
    # From the arguments and the results: the block's bytes, then each result's offset and strides.
    evaluate: Callable[[Call, Sequence[Any]], tuple[Any, ...]]


class Layouts:
    """From the symbolic arguments and results of a graph. Views of its arguments are right as they come."""

    def __init__(self, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        given = {memory_of(x) for x in arguments if isinstance(x, torch.Tensor)}
        blocks = collections.defaultdict(list)
        for place, result in enumerate(results):
            if isinstance(result, torch.Tensor) and is_dense_with_values(result) and memory_of(result) not in given:
                blocks[memory_of(result)].append(place)
        self._alone = [places[0] for places in blocks.values() if len(places) == 1 and is_whole(results[places[0]])]
        self._placements = [
            Placement(places, formula_for(arguments, results, places))
            for places in blocks.values()
            if places[0] not in self._alone
        ]

    def restorer(self, arguments: Call, expected: Sequence[Any]) -> Restore:
        """`expected` are the results of PyTorch's own run on these arguments."""
        orders = [(place, order_of(expected[place])) for place in self._alone]
        for places, evaluate in self._placements:
            for place, (_, *strides) in zip(places, evaluate(arguments, expected)[1:], strict=True):
                real = expected[place]
                if any(n > 1 and a != b for n, a, b in zip(real.shape, real.stride(), strides, strict=True)):
                    raise Error(f"PyTorch's own run gives result {place + 1} other strides than it foretold")

        def restore(arguments: Call, results: Sequence[Any]) -> list[Any]:
            restored = list(results)
            for place, order in orders:
                restored[place] = in_order(results[place], order)
            for places, evaluate in self._placements:
                size, *views = evaluate(arguments, results)
                memory = torch.empty(size, dtype=torch.uint8, device="cpu").untyped_storage()
                for place, (offset, *strides) in zip(places, views, strict=True):
                    restored[place] = placed(results[place], memory, offset, strides)
            return restored

        return restore


def is_whole(result: torch.Tensor) -> bool:
    """Whether it is known to start its memory, and to have no gaps or overlaps."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    unplaced = [
        (n, step)
        for n, step in zip(result.shape, result.stride(), strict=True)
        if not statically_known_true(n == 1)
    ]
    extent = 1
    while found := [axis for axis, (_, step) in enumerate(unplaced) if is_extent(step, extent)]:
        extent *= unplaced.pop(found[0])[0]
    return not unplaced and bool(statically_known_true(result.storage_offset() == 0))


def is_extent(stride: Any, extent: Any) -> bool:
    """A size that may be zero stands in a stride as `max(size, 1)`."""
    import sympy

    def is_at_least_one(size: Any) -> bool:
        return type(size).__name__ == "Max" and size.args[:-1] == (1,)

    difference = expression_of(stride) - expression_of(extent)
    return bool(sympy.expand(difference.replace(is_at_least_one, lambda size: size.args[1])) == 0)


def expression_of(size: Any) -> Any:
    import sympy

    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def formula_for(arguments: Sequence[Any], results: Sequence[Any], places: list[int]) -> Any:
    sources = {}
    for name, values in (("results", results), ("arguments", arguments)):
        for place, value in enumerate(values):
            if isinstance(value, torch.SymInt):
                sources[expression_of(value)] = f"{name}[{place}]"
            elif isinstance(value, torch.Tensor) and is_dense_with_values(value):
                sources |= {expression_of(n): f"{name}[{place}].size({axis})" for axis, n in enumerate(value.shape)}

    def code_of(size: Any) -> str:
        expression = expression_of(size)
        if not expression.free_symbols <= sources.keys():
            raise Error(f"the layout of result {places[0] + 1} depends on a size that the graph does not return")
        return python_code_of(expression.xreplace({s: type(s)(sources[s]) for s in expression.free_symbols}))

    views = [results[place] for place in places]
    if any(view.is_conj() or view.is_neg() for view in views):
        raise Error(f"result {places[0] + 1} shares its memory with a conjugated view")
    tuples = ["".join(f"{code_of(n)}, " for n in (view.storage_offset(), *view.stride())) for view in views]
    body = f"({code_of(views[0].untyped_storage().nbytes())}, {', '.join(f'({one})' for one in tuples)})"
    return eval(f"lambda arguments, results: {body}", {"torch": torch, "math": math})


def placed(result: torch.Tensor, memory: torch.UntypedStorage, offset: int, strides: list[int]) -> torch.Tensor:
    view = result.new_empty(0).set_(memory, offset, result.shape, strides)
    once = tuple(slice(None if stride else 1) for stride in strides)  # An expanded axis cannot be written whole.
    view[once].copy_(result[once])
    return view


def order_of(result: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    axes = list(range(result.dim()))
    return axes if result.is_contiguous() else sorted(axes, key=lambda axis: -result.stride(axis))


def in_order(result: torch.Tensor, order: list[int]) -> torch.Tensor:
    if result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype, device="cpu").copy_(result)
