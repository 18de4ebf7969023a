"""The module of an exported program, as a program again."""

from __future__ import annotations

from typing import Any

import torch

from tracefold._fx import placeholders_of
from tracefold._native import Error
from tracefold._private import tree_unflatten
from tracefold._warnings import cause_of


def is_module_of_program(model: torch.nn.Module) -> bool:
    """Whether it is from `ExportedProgram.module()`. That has no eval mode, and its checks would fix its sizes."""
    return (
        isinstance(model, torch.fx.GraphModule)
        and hasattr(model, "_in_spec")
        and all("val" in node.meta for node in placeholders_of(model))
    )


def program_of(module: torch.fx.GraphModule) -> torch.export.ExportedProgram:
    """Exports the module of a program again, with the same free sizes. Its example is made up."""
    shapes = torch.export.ShapesCollection()

    def sample_of(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            return value.node.hint
        if not isinstance(value, torch.Tensor):
            return value
        sample = torch.zeros(list(map(sample_of, value.shape)), dtype=value.dtype, device=value.device)
        shapes[sample] = [
            torch.export.Dim.AUTO if isinstance(size, torch.SymInt) else torch.export.Dim.STATIC
            for size in value.shape
        ]
        return sample

    leaves = [sample_of(node.meta["val"]) for node in placeholders_of(module)]
    args, kwargs = tree_unflatten(leaves, module._in_spec)
    try:
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        raise Error(
            f"cannot export the module again: {cause_of(error)}; pass its ExportedProgram instead"
        ) from error
