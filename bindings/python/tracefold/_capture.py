"""Brings each kind of model into TorchScript."""

from __future__ import annotations

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.jit import _trace  # Newer versions of PyTorch have `trace` only here.
from torch.utils._pytree import tree_leaves, tree_map_only

from tracefold._modules import load
from tracefold._native import Error, VerificationError

Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram
Call: TypeAlias = tuple[Any, ...]
Examples: TypeAlias = torch.Tensor | Call | list[Call] | list[torch.Tensor] | None

TOLERANCE = 1e-3


def capture(model: Model, examples: Examples, *, verify: bool) -> tuple[torch.jit.ScriptModule, list[Call]]:
    """Returns the module, and the examples as calls. With `verify`, it must agree with the model on them."""
    listed = [] if examples is None else examples if isinstance(examples, list) else [examples]
    calls = [call if isinstance(call, tuple) else (call,) for call in listed]
    if isinstance(model, torch.jit.ScriptModule):
        return model, calls
    if isinstance(model, torch.export.ExportedProgram):
        return from_program(model, calls, verify=verify)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, a ScriptModule or an ExportedProgram, not {type(model).__name__}")
    return trace(model, calls, verify=verify), calls


def from_program(
    program: torch.export.ExportedProgram, calls: list[Call], *, verify: bool
) -> tuple[torch.jit.ScriptModule, list[Call]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pt2"
        torch.export.save(program, path)
        try:
            module = load(path)
        except Error as error:
            raise Error(str(error).removeprefix(f"{path}: ")) from None

    positional, keywords = program.example_inputs or ((), {})
    own = (*positional, *keywords.values())
    if not calls and own and all(type(argument) is torch.Tensor for argument in own):
        calls = [own]
    if verify and calls and own:
        original, count = program.module(), len(positional)

        def run(*call: Any) -> Any:
            return original(*call[:count], **dict(zip(keywords, call[count:], strict=False)))

        for number, call in enumerate(calls, start=1):
            if not agrees(module, original, run, call):
                raise VerificationError(
                    f"the program, as tracefold reads it, disagrees with PyTorch on example {number}"
                )
    return module, calls


def trace(model: torch.nn.Module, calls: list[Call], *, verify: bool) -> torch.jit.ScriptModule:
    if model.training:
        raise Error("the module is in training mode; call eval() on it first")
    if not calls:
        raise Error("an nn.Module is traced, which needs example_inputs")
    with without_consequence(model):
        traced = _trace.trace(model, copy_of(calls[0]), strict=False, check_trace=False)
    # A trace records one path through the Python code, so the other examples must be seen to take it too.
    for number, call in enumerate(calls[1:] if verify else [], start=2):
        if not agrees(traced, model, model, call):
            raise VerificationError(
                f"the trace of example 1 does not agree with the model on example {number}; "
                "pass the model through torch.export.export or torch.jit.script, which keep its branches"
            )
    return traced


def agrees(module: torch.nn.Module, original: torch.nn.Module, run: Callable[..., Any], call: Call) -> bool:
    """`run` calls the original."""
    with without_consequence(original):
        expected = tree_leaves(run(*copy_of(call)))
    try:
        with without_consequence(module):
            actual = tree_leaves(module(*copy_of(call)))
        for got, wanted in zip(actual, expected, strict=True):
            torch.testing.assert_close(got, wanted, rtol=0, atol=TOLERANCE * magnitude(wanted), equal_nan=True)
    except (AssertionError, RuntimeError, ValueError, torch.jit.Error):
        return False
    return True


def magnitude(leaf: Any) -> float:
    is_inexact = isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())
    return float(leaf.abs().nan_to_num(0, 0).max()) if is_inexact and leaf.numel() else 0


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
