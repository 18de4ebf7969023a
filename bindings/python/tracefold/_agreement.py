"""Whether two results of PyTorch's own kernels are the same, but for rounding."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

TOLERANCE = 1e-3
# A magnitude this many times that of the lowest tenth is an outlier. A normal distribution has none.
OUTLIER_RATIO = 100


def leaves_of(result: Any) -> list[Any]:
    """The values in a result. Tensors are dense copies, which later writes to the model's state do not reach."""
    leaves = []
    for leaf in tree_leaves(result):
        if not isinstance(leaf, torch.Tensor):
            leaves.append(leaf)
        elif leaf.is_nested:
            leaves += leaves_of(leaf.unbind())
        else:
            leaves.append(leaf.dequantize() if leaf.is_quantized else leaf.to_dense().clone())
    return leaves


def difference(actual: list[Any], expected: list[Any]) -> str | None:
    """Says how the first of these leaves differs from the one expected, if any does."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} outputs instead of {len(expected)}"
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True), start=1):
        if how := leaf_difference(got, wanted):
            return f"output {number} {how}"
    return None


def failure(error: Exception) -> str:
    """The TorchScript interpreter puts the cause last, after its tracebacks."""
    return "it raises " + str(error).strip().rpartition("\n")[2]


def leaf_difference(got: Any, wanted: Any) -> str | None:
    if isinstance(got, torch.Tensor) and isinstance(wanted, int | float):  # A trace holds sizes in tensors.
        wanted = got.new_tensor(wanted)
    elif isinstance(got, float) and isinstance(wanted, float):
        got, wanted = torch.tensor([got, wanted], dtype=torch.float64)
    if not (isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor)):
        return None if type(got) is type(wanted) and got == wanted else f"is {got!r} instead of {wanted!r}"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"is {got.dtype}{list(got.shape)} instead of {wanted.dtype}{list(wanted.shape)}"
    if wanted.is_meta:
        return None
    if wanted.is_floating_point() or wanted.is_complex():
        tolerance = max(TOLERANCE, 4 * torch.finfo(wanted.dtype).eps)
        got, wanted = (x.to("cpu", torch.complex128 if x.is_complex() else torch.float64) for x in (got, wanted))
        if torch.equal(got, wanted):
            return None
        wrong = ~torch.isclose(got, wanted, rtol=tolerance, atol=tolerance * scale_of(wanted), equal_nan=True)
    else:
        wrong = got != wanted
    return f"has {got[wrong][0].item():.6g} instead of {wanted[wrong][0].item():.6g}" if wrong.any() else None


def scale_of(tensor: torch.Tensor) -> float:
    """The largest magnitude that is no outlier. A mask's fill value counts once, however much it covers."""
    magnitudes = tensor[tensor.isfinite() & (tensor != 0)].abs().unique()
    if not len(magnitudes):
        return 0
    return float(magnitudes[magnitudes <= OUTLIER_RATIO * magnitudes[len(magnitudes) // 10]].max())
