"""PyTorch's own transformers look at their masks' values. They are recorded in a form that needs no such guard."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

CAUSAL_HINTS = {nn.TransformerEncoder: "is_causal", nn.TransformerDecoder: "tgt_is_causal"}


@contextlib.contextmanager
def in_general_form(model: nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            for kind, hint in CAUSAL_HINTS.items():
                if isinstance(module, kind) and type(module).forward is kind.forward:
                    Stack(module, hint, hooks)
        yield


class Stack:
    """Hooks on an encoder or a decoder. None is on a layer, which would then leave its fused path."""

    def __init__(self, module: nn.Module, hint: str, hooks: contextlib.ExitStack) -> None:
        self._hint = hint
        self._zeroed: torch.Tensor | None = None
        hooks.enter_context(module.register_forward_pre_hook(self._before, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(self._after, always_call=True))
        if module.norm is not None:
            hooks.enter_context(module.norm.register_forward_pre_hook(lambda _, args: self._masked(args[0])))

    def _before(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        call = inspect.signature(module.forward).bind(*args, **kwargs)
        given = call.arguments
        if given.get(self._hint) is None:  # Or the module compares the mask with a causal one.
            given[self._hint] = False
        if may_nest(module, given):
            given["src_key_padding_mask"], self._zeroed = as_if_nested(module, given["src_key_padding_mask"])
            given["src"] = self._masked(given["src"])  # Padding may hold anything, even NaN.
            module.use_nested_tensor = False
        return call.args, call.kwargs

    def _after(self, module: nn.Module, _: Any, result: torch.Tensor | None) -> torch.Tensor | None:
        if result is not None and module.norm is None:
            result = self._masked(result)
        if self._zeroed is not None:
            self._zeroed, module.use_nested_tensor = None, True
        return result

    def _masked(self, rows: torch.Tensor) -> torch.Tensor:
        if self._zeroed is None:
            return rows
        return rows.masked_fill(self._zeroed.view(*rows.shape[:2], 1).bool(), 0)  # Its rank and dtype are proven.


def may_nest(encoder: nn.Module, given: dict[str, Any]) -> bool:
    return (
        getattr(encoder, "use_nested_tensor", False)
        and torch.backends.mha.get_fastpath_enabled()
        and not torch.is_autocast_enabled()
        and given.get("src_key_padding_mask") is not None
        and given.get("mask") is None
        and given["src"].dim() == 3
    )


def as_if_nested(encoder: nn.Module, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask that takes effect, and the rows that come out as zeros: the padding, if it is all at the end."""
    padding = mask if mask.dtype == torch.bool else mask != 0
    if not getattr(encoder, "mask_check", True):  # It takes that on trust, and only counts.
        padding = torch.arange(mask.size(1), device=mask.device) >= (~padding).sum(1, keepdim=True)
        return padding, padding
    return mask, padding & ~(padding[:, :-1] & ~padding[:, 1:]).any()


def project_for_attention(_: Any, q: Any, k: Any, v: Any, w: torch.Tensor, b: torch.Tensor | None = None) -> Any:
    """PyTorch's own cuts the weight by the size of the query, and the result by a squeeze of unknown rank."""
    size = w.size(1)
    inputs = [(q, 3)] if q is k is v else [(q, 1), (k, 2)] if k is v else [(q, 1), (k, 1), (v, 1)]
    lengths = [count * size for _, count in inputs]
    weights, biases = w.split(lengths), [None] * len(inputs) if b is None else b.split(lengths)
    return [
        product[..., part * size : (part + 1) * size].contiguous()
        for (x, count), weight, bias in zip(inputs, weights, biases, strict=True)
        for product in [nn.functional.linear(x, weight, bias)]
        for part in range(count)
    ]
