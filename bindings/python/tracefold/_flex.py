"""`flex_attention` in plain ops.

PyTorch maps the model's two functions over each score and its four indices. If they are pointwise, broadcasting
does the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tracefold._ops import tensors_in
from tracefold._private import DispatchMode

Modifier = Callable[..., Tensor]

UNTAGGED_POINTWISE = ("aten::index.Tensor", "aten::_to_copy", "aten::detach", "aten::alias", "aten::floor_divide")


class Probe(DispatchMode):
    """Follows what depends on a score or an index, each of which has one element along one axis."""

    def __init__(self, varying: Sequence[Tensor]) -> None:
        super().__init__()
        self._varying = list(varying)
        self.offender: str | None = None

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if any(x is y for x in tensors_in((args, kwargs)) for y in self._varying) and "new_" not in op.name():
            is_pointwise = torch.Tag.pointwise in op.tags or op.name() in UNTAGGED_POINTWISE
            if not is_pointwise or not isinstance(result, Tensor) or result.shape != (1,):
                self.offender = self.offender or op.name()
            self._varying += tensors_in(result)
        return result


def obstacle_in(score_mod: Modifier, mask_mod: Modifier, score_buffers: Any, mask_buffers: Any) -> str | None:
    score, indices = torch.zeros(1), [torch.zeros(1, dtype=torch.long) for _ in range(4)]
    with Probe([score, *indices]) as probe:
        score_mod(score, *indices, *score_buffers)
        mask_mod(*indices, *mask_buffers)
    return probe.offender and f"a function of flex_attention is not pointwise: it calls {probe.offender}"


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Modifier,
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[Tensor, ...]:
    """It takes and gives what the higher-order op does: all results but the first are binary logarithms."""
    if (groups := query.size(1) // key.size(1)) != 1:
        key, value = (x[:, :, None].expand(-1, -1, groups, -1, -1).flatten(1, 2) for x in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).transpose(-2, -1) * scale
    sizes = (*query.shape[:3], key.size(2))
    indices = [torch.arange(size).view(-1, *[1] * (3 - axis)) for axis, size in enumerate(sizes)]
    changed = score_mod(scores, *indices, *score_buffers)
    is_seen = block_mask[-1](*indices, *mask_buffers)
    masked = torch.where(is_seen, changed.to(wide), -math.inf).expand_as(scores)
    largest = masked.amax(-1)
    if changed is scores:
        mask = is_seen.expand(*[1] * (4 - is_seen.dim()), *is_seen.shape)
        key, value = (x.expand(query.size(0), -1, -1, -1).to(query.dtype) for x in (key, value))
        result = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    else:
        mixed = masked.softmax(-1).to(query.dtype) @ value.to(query.dtype)
        result = mixed.masked_fill(largest[..., None] == -math.inf, 0)
    results = result, masked.logsumexp(-1) / math.log(2), largest / math.log(2)
    return results[:2] if torch.__version__ < "2.9" else results
