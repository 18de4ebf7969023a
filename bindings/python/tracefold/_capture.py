"""Brings each kind of model into TorchScript."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._pytree import tree_leaves

from tracefold._agreement import difference, failure, leaves_of
from tracefold._calls import Call, copy_of
from tracefold._holdings import holdings
from tracefold._modules import load
from tracefold._native import Error, VerificationError
from tracefold._snapshot import Snapshot
from tracefold._tracing import trace

Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram
Examples: TypeAlias = torch.Tensor | Call | list[Call] | list[torch.Tensor] | None


class Captured(NamedTuple):
    module: torch.jit.ScriptModule
    calls: list[Call]
    warnings: list[str]


def capture(model: Model, examples: Examples, *, verify: bool) -> Captured:
    """With `verify`, the module must agree with the model on the examples."""
    listed = [] if examples is None else examples if isinstance(examples, list) else [examples]
    calls = [call if isinstance(call, tuple) else (call,) for call in listed]
    for number, call in enumerate(calls, start=1):
        require_plain_tensors((f"in example {number}", leaf) for leaf in tree_leaves(call))
    if isinstance(model, torch.export.ExportedProgram):
        require_plain_tensors([*model.state_dict.items(), *model.constants.items()])
        return from_program(model, calls, verify=verify)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, a ScriptModule or an ExportedProgram, not {type(model).__name__}")
    require_plain_tensors(holdings(model))
    if isinstance(model, torch.jit.ScriptModule):
        return Captured(model, calls, [])
    module, warnings = trace(model, calls, verify=verify)
    return Captured(module, calls, warnings)


def require_plain_tensors(named_values: Iterable[tuple[str, Any]]) -> None:
    for name, value in named_values:
        if torch.nn.parameter.is_lazy(value):
            raise Error(f"the tensor {name} has no values yet; call the model once first")
        if isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python):
            raise Error(
                f"the tensor {name} is of the subclass {type(value).__name__}, whose ops run in Python; "
                "replace it by a plain tensor, as dequantize() gives for a quantized one"
            )


def from_program(program: torch.export.ExportedProgram, calls: list[Call], *, verify: bool) -> Captured:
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
        check_reading(program, module, calls)
    return Captured(module, calls, [])


def check_reading(program: torch.export.ExportedProgram, module: torch.jit.ScriptModule, calls: list[Call]) -> None:
    positional, keywords = program.example_inputs
    original, count = program.module(), len(positional)
    theirs, ours = Snapshot(original), Snapshot(module)
    for number, call in enumerate(calls, start=1):
        with theirs.undone():
            copied = copy_of(call)
            expected = leaves_of(original(*copied[:count], **dict(zip(keywords, copied[count:], strict=False))))
        fault = f"the program, as tracefold reads it, disagrees with PyTorch on example {number}"
        with ours.undone():
            try:
                how = difference(leaves_of(module(*copy_of(call))), expected)
            except (RuntimeError, torch.jit.Error) as error:
                raise VerificationError(f"{fault}: {failure(error)}") from error
        if how:
            raise VerificationError(f"{fault}: {how}")
