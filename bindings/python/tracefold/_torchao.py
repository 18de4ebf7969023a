"""Weights that torchao quantized to int8, spelled as the integers and scales that the passes recognize."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from tracefold._holdings import holdings


def with_plain_weights(model: torch.nn.Module) -> torch.nn.Module:
    """A copy that shares the model's tensors, or the model itself if it has no such weight.

    torchao's dynamic rounding of activations is left out: the kernels round them more finely. A static grid
    also clips them, so it stays.
    """
    if isinstance(model, torch.jit.ScriptModule) or not any(map(has_int8_weight, model.modules())):
        return model
    plain = copy.deepcopy(model, {id(x): x for _, x in holdings(model) if isinstance(x, torch.Tensor)})
    for module in filter(has_int8_weight, plain.modules()):
        weight = module._parameters.pop("weight")
        module.register_buffer("weight_integers", weight.qdata)
        module.register_buffer("weight_scale", by_row(weight.scale))
        module.register_buffer(
            "weight_zero_point", None if weight.zero_point is None else by_row(weight.zero_point)
        )
        module.weight_dtype = weight.dtype
        members: dict[str, Any] = {"weight": property(dequantized)}
        if has_static_grid(weight):
            members["forward"] = forward_on_grid(weight)
        module.__class__ = type(type(module).__name__, (type(module),), members)
    return plain


def has_int8_weight(module: torch.nn.Module) -> bool:
    """Only a matrix with one scale, or one for each row, and with no factor on the layer's input."""
    weight: Any = dict(module._parameters.items()).get("weight")
    return (
        type(weight).__module__.startswith("torchao.")
        and type(weight).__name__ == "Int8Tensor"
        and weight.dim() == 2
        and weight.block_size[-1] == weight.size(1)
        and weight.scale.numel() in (1, weight.size(0))
        and getattr(weight, "act_pre_scale", None) is None
        and (not has_static_grid(weight) or type(module).forward is torch.nn.Linear.forward)
    )


def has_static_grid(weight: Any) -> bool:
    return all(getattr(weight, name, None) is not None for name in ("act_quant_kwargs", "act_quant_scale"))


def forward_on_grid(weight: Any) -> Callable[[torch.nn.Module, torch.Tensor], torch.Tensor]:
    """That of a linear layer which rounds its input, spelled as PT2E does."""

    def simplest(parameter: torch.Tensor) -> Any:
        return parameter.item() if parameter.numel() == 1 else parameter

    scale = simplest(weight.act_quant_scale.float())
    zero_point = 0 if weight.act_quant_zero_point is None else simplest(weight.act_quant_zero_point)
    least, most = (-64, 63) if getattr(weight.act_quant_kwargs, "reduce_range", False) else (-128, 127)

    def forward(layer: torch.nn.Module, input: torch.Tensor) -> torch.Tensor:
        steps = ((input.float() * (1 / scale)).round() + zero_point).clamp(least, most).to(torch.int8)
        rounded = (steps.float() - zero_point) * scale
        return torch.nn.functional.linear(rounded.to(input.dtype), layer.weight, layer.bias)

    return forward


def by_row(parameter: torch.Tensor) -> torch.Tensor:
    return parameter.reshape(-1, 1).float()


def dequantized(module: torch.nn.Module) -> torch.Tensor:
    steps = module.weight_integers.float()
    if module.weight_zero_point is not None:
        steps = steps - module.weight_zero_point
    return (steps * module.weight_scale).to(module.weight_dtype)
