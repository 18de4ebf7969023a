"""Brings each kind of model into TorchScript."""

from __future__ import annotations

import contextlib
import copy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tracefold._modules import load
from tracefold._native import Error, VerificationError

Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram
Call: TypeAlias = tuple[Any, ...]
Examples: TypeAlias = torch.Tensor | Call | list[Call] | list[torch.Tensor] | None


def as_calls(examples: Examples) -> list[Call]:
    calls = [] if examples is None else examples if isinstance(examples, list) else [examples]
    return [call if isinstance(call, tuple) else (call,) for call in calls]


def capture(model: Model, calls: list[Call]) -> torch.jit.ScriptModule:
    if isinstance(model, torch.jit.ScriptModule):
        return model
    if isinstance(model, torch.export.ExportedProgram):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.pt2"
            torch.export.save(model, path)
            try:
                return load(path)
            except Error as error:
                raise Error(str(error).removeprefix(f"{path}: ")) from None
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, a ScriptModule or an ExportedProgram, not {type(model).__name__}")
    if model.training:
        raise Error("the module is in training mode; call eval() on it first")
    if not calls:
        raise Error("an nn.Module is traced, which needs example_inputs")
    return trace(model, calls)


def copy_of(call: Call) -> Call:
    return copy.deepcopy(tuple(tree_map_only(torch.Tensor, torch.Tensor.detach, call)))


@contextlib.contextmanager
def without_consequence(model: torch.nn.Module) -> Iterator[None]:
    """Puts back the buffers and the random state, which running the model may change."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with torch.no_grad(), torch.random.fork_rng([]), torch.jit.optimized_execution(False):
        try:
            yield
        finally:
            for buffer, contents in saved:
                if not torch.equal(buffer, contents):
                    buffer.copy_(contents)


def trace(model: torch.nn.Module, calls: list[Call]) -> torch.jit.ScriptModule:
    """A trace records one path through the Python code, so the other examples must be seen to take it too."""
    with without_consequence(model):
        traced = torch.jit.trace(model, copy_of(calls[0]), strict=False, check_trace=False)
    for number, call in enumerate(calls[1:], start=2):
        with without_consequence(model):
            expected = tree_leaves(model(*copy_of(call)))
        try:
            with without_consequence(model):
                torch.testing.assert_close(tree_leaves(traced(*copy_of(call))), expected, equal_nan=True)
        except (AssertionError, RuntimeError) as error:
            raise VerificationError(
                f"the trace of example 1 does not agree with the model on example {number}; "
                "pass the model through torch.jit.script or torch.export.export, which keep its branches"
            ) from error
    return traced
