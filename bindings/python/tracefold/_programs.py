"""Exports the module of a program again."""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracefold import _flex
from tracefold._fx import placeholders_of
from tracefold._native import Error
from tracefold._private import HigherOrderOperator, tree_unflatten
from tracefold._warnings import cause_of


def is_module_of_program(model: torch.nn.Module) -> bool:
    """Whether it is from `ExportedProgram.module()`. That has no eval mode, and its checks would fix its sizes."""
    return (
        isinstance(model, torch.fx.GraphModule)
        and hasattr(model, "_in_spec")
        and all("val" in node.meta for node in placeholders_of(model))
    )


def flex_attentions_in(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    return [
        node
        for node in graph.nodes
        if isinstance(node.target, HigherOrderOperator) and node.target.name() == "flex_attention"
    ]


def with_plain_attention(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """torch.export.save cannot write `flex_attention`."""
    if not flex_attentions_in(program.graph):
        return program
    module = program.run_decompositions({}).module()  # It spells out the vmaps that make a block mask.

    def sample_of(node: torch.fx.Node) -> Any:
        held = operator.attrgetter(node.target)(module) if node.op == "get_attr" else node.meta["val"]
        if isinstance(held, torch.Tensor):
            return torch.zeros(list(map(hint_of, held.shape)), dtype=held.dtype)
        return hint_of(held)

    for node in flex_attentions_in(module.graph):
        score_mod, block_mask, _, _, *buffers = node.args[3:]
        if obstacle := _flex.obstacle_in(*torch.fx.map_arg((score_mod, block_mask[-1], *buffers), sample_of)):
            raise Error(f"{obstacle}; use torch.compile, which leaves that step to PyTorch")
        node.target = _flex.flex_attention
    module.recompile()
    plain = program_of(module)
    plain.example_inputs = program.example_inputs
    return plain


def hint_of(number: Any) -> Any:
    return number.node.hint if isinstance(number, torch.SymInt) else number


def program_of(module: torch.fx.GraphModule) -> torch.export.ExportedProgram:
    """Exports the module of a program again, with the same free sizes. Its example is made up."""
    shapes = torch.export.ShapesCollection()

    def sample_of(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return hint_of(value)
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
