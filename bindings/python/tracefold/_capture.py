"""Brings each kind of model into TorchScript."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._pytree import tree_leaves

from tracefold._calls import Call, copy_of
from tracefold._examples import Arguments, Inputs, Keywords, Kwargs, Parameters, arrange, read_examples
from tracefold._holdings import holdings
from tracefold._native import Error
from tracefold._programs import check_reading, is_module_of_program, program_of, read_program
from tracefold._recording import record
from tracefold._snapshot import Snapshot
from tracefold._torchao import with_plain_weights

Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram


class Captured(NamedTuple):
    module: torch.jit.ScriptModule
    calls: list[Call]
    warnings: list[str]


def capture(model: Model, inputs: Inputs, kwargs: Kwargs = None, *, verify: bool) -> Captured:
    """With `verify`, the module must agree with the model on the examples."""
    if isinstance(model, torch.export.ExportedProgram):
        return from_program(model, inputs, kwargs, verify=verify)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, a ScriptModule or an ExportedProgram, not {type(model).__name__}")
    model = with_plain_weights(model)
    require_plain_tensors(holdings(model))
    if is_module_of_program(model):
        return from_program(program_of(model), inputs, kwargs, verify=verify, has_own_example=False)
    arguments = arguments_for(model, inputs, kwargs)
    if isinstance(model, torch.jit.ScriptModule):
        return Captured(model, arguments.calls, [])
    arguments = arguments.without_skipped()
    module, warnings = record(model, arguments, verify=verify)
    return Captured(module, arguments.calls, warnings)


def from_program(
    program: torch.export.ExportedProgram,
    inputs: Inputs,
    kwargs: Kwargs,
    *,
    verify: bool,
    has_own_example: bool = True,
) -> Captured:
    require_plain_tensors([*program.state_dict.items(), *program.constants.items()])
    module = read_program(program)
    calls = arguments_for(module, inputs, kwargs).calls
    positional, keywords = program.example_inputs or ((), {})
    own = (*positional, *keywords.values())
    if not calls and own and has_own_example and all(type(argument) is torch.Tensor for argument in own):
        calls = [own]
    if verify and calls and own:
        check_reading(program, module, calls)
    return Captured(module, calls, [])


def arguments_for(model: torch.nn.Module, inputs: Inputs, kwargs: Kwargs) -> Arguments:
    parameters = Parameters.of(model)

    def are_keywords(mapping: Keywords) -> bool:
        names_one = any(key in parameters.defaults for key in mapping)
        if not isinstance(mapping, dict):
            return names_one or not parameters.defaults
        return (names_one or not parameters.defaults) and not takes_as_one_argument(model, mapping)

    arguments = arrange(parameters, read_examples(inputs, kwargs, are_keywords))
    for number, call in enumerate(arguments.calls, start=1):
        require_plain_tensors((f"in example {number}", leaf) for leaf in tree_leaves(call))
    return arguments


def takes_as_one_argument(model: torch.nn.Module, mapping: Keywords) -> bool:
    """If it fails, for any reason, the keys are tried as keywords, and the user sees any error of that."""
    with contextlib.suppress(Exception), Snapshot(model).undone():
        model(*copy_of((mapping,)))
        return True
    return False


def require_plain_tensors(named_values: Iterable[tuple[str, Any]]) -> None:
    for name, value in named_values:
        if torch.nn.parameter.is_lazy(value):
            raise Error(f"the tensor {name} has no values yet; call the model once first")
        if isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python):
            raise Error(
                f"the tensor {name} is of the subclass {type(value).__name__}, whose ops run in Python; "
                "replace it by a plain tensor, as dequantize() gives for a quantized one"
            )
