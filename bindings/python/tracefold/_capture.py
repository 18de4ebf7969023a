"""Brings each kind of model into a form that the passes take."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from tracefold import _native
from tracefold._building import Scope
from tracefold._calls import Call, copy_of
from tracefold._examples import Arguments, Inputs, Keywords, Kwargs, Parameters, arrange, read_examples
from tracefold._guard_text import guards_of
from tracefold._holdings import holdings
from tracefold._native import Error
from tracefold._private import runs_ops_in_python, tree_leaves
from tracefold._programs import is_module_of_program, program_of, with_plain_attention
from tracefold._recording import record
from tracefold._signature import emit_arguments, plain, require_one_kind_of_call
from tracefold._snapshot import Snapshot
from tracefold._torchao import with_plain_weights
from tracefold._warnings import cause_of

Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram
# Puts the model back in its first state, and gives a function that calls it.
Reference: TypeAlias = Callable[[], Callable[..., Any]]


class Captured(NamedTuple):
    model: Any  # A `_native.Model`, or a TorchScript module's own object.
    calls: list[Call]
    reference: Reference | None = None
    warnings: tuple[str, ...] = ()


@contextlib.contextmanager
def captured(model: Model, inputs: Inputs, kwargs: Kwargs = None) -> Iterator[Captured]:
    """The reference may be used inside the block. After it, the model is as it was."""
    if isinstance(model, torch.export.ExportedProgram):
        yield from from_program(model, inputs, kwargs)
        return
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected an nn.Module, a ScriptModule or an ExportedProgram, not {type(model).__name__}")
    model = with_plain_weights(model)
    require_plain_tensors(holdings(model))
    if is_module_of_program(model):
        yield from from_program(program_of(model), inputs, kwargs, has_own_example=False)
    elif isinstance(model, torch.jit.ScriptModule):
        yield Captured(model._c, arguments_for(model, inputs, kwargs).calls)
    else:
        yield from from_module(model, arguments_for(model, inputs, kwargs).without_skipped())


def from_module(model: torch.nn.Module, arguments: Arguments) -> Iterator[Captured]:
    if model.training:
        raise Error("the module is in training mode; call eval() on it first")
    if not arguments.calls:
        raise Error("an nn.Module is recorded as it runs, which needs example_inputs or example_kwargs")
    require_one_kind_of_call(arguments)
    builder = _native.Builder(type(model).__name__)
    inputs = emit_arguments(builder, arguments, Parameters.of(model).defaults)
    snapshot = Snapshot(model)
    steps, is_stateful = record(model, arguments, snapshot)
    result = Scope.of_inputs(builder.body(), inputs).emit(steps)
    guards = guards_of(steps, [name for name, _ in inputs])
    remarks = [(guard.place.module, guard.place.line, text) for guard, text in guards]
    warnings = tuple(
        f"the result takes only calls in which {text} (at {guard.place.line}), and raises an error for others; "
        "give an example of each case"
        for guard, text in guards
        if guard.is_on_values
    )
    # State shows in a second call.
    calls = [*arguments.calls, arguments.calls[0]] if is_stateful else arguments.calls
    graph = builder.finish(result, remarks, arguments.calls[0])
    with as_reference(snapshot, lambda *call: arguments.call(model, call)) as reference:
        yield Captured(graph, calls, reference, warnings)


def from_program(
    program: torch.export.ExportedProgram, inputs: Inputs, kwargs: Kwargs, *, has_own_example: bool = True
) -> Iterator[Captured]:
    require_plain_tensors([*program.state_dict.items(), *program.constants.items()])
    plain_program = with_plain_attention(program)
    try:
        torch.export.save(plain_program, archive := io.BytesIO())
    except Exception as error:  # Its message holds the graph.
        cause = cause_of(error).partition(" in graph")[0]
        raise Error(f"torch.export.save cannot write the program: {cause}; pass the nn.Module itself") from error
    graph = _native.read_exported(archive.getbuffer())
    del archive
    positional, keywords = program.example_inputs or ((), {})
    own = (*positional, *keywords.values())
    calls = arguments_of(
        Parameters.of_schema(graph.schema), inputs, kwargs, lambda _: takes_a_dict(graph.schema)
    ).calls
    if not calls and own and has_own_example and all(type(argument) is torch.Tensor for argument in own):
        calls = [own]
    if not (calls and own):
        yield Captured(graph, calls)
        return
    original, count = program.module(), len(positional)

    def call(*arguments: Any) -> Any:
        return original(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=False)))

    with as_reference(Snapshot(original), call, watch=True) as reference:
        yield Captured(graph, calls, reference)


@contextlib.contextmanager
def as_reference(snapshot: Snapshot, call: Callable[..., Any], *, watch: bool = False) -> Iterator[Reference]:
    """Without `watch`, the snapshot must have seen all that the calls write."""

    def run(*arguments: Any) -> Any:
        with snapshot.watching() if watch else contextlib.nullcontext():
            return plain(call(*arguments))

    def reference() -> Callable[..., Any]:
        snapshot.restore()
        return run

    try:
        yield reference
    finally:
        snapshot.restore()


def arguments_for(model: torch.nn.Module, inputs: Inputs, kwargs: Kwargs) -> Arguments:
    return arguments_of(Parameters.of(model), inputs, kwargs, lambda mapping: takes_as_one_argument(model, mapping))


def arguments_of(
    parameters: Parameters, inputs: Inputs, kwargs: Kwargs, is_one_argument: Callable[[Keywords], bool]
) -> Arguments:
    def are_keywords(mapping: Keywords) -> bool:
        may_be = any(key in parameters.defaults for key in mapping) or not parameters.defaults
        return may_be and not (isinstance(mapping, dict) and is_one_argument(mapping))

    arguments = arrange(parameters, read_examples(inputs, kwargs, are_keywords))
    for number, call in enumerate(arguments.calls, start=1):
        require_plain_tensors((f"in example {number}", leaf) for leaf in tree_leaves(call))
    return arguments


def takes_as_one_argument(model: torch.nn.Module, mapping: Keywords) -> bool:
    """If it fails, for any reason, the keys are tried as keywords, and the user sees any error of that."""
    with contextlib.suppress(Exception), Snapshot(model).undone(watch=True):
        model(*copy_of((mapping,)))
        return True
    return False


def require_plain_tensors(named_values: Iterable[tuple[str, Any]]) -> None:
    for name, value in named_values:
        if torch.nn.parameter.is_lazy(value):
            raise Error(f"the tensor {name} has no values yet; call the model once first")
        if isinstance(value, torch.Tensor) and runs_ops_in_python(value):
            raise Error(
                f"the tensor {name} is of the subclass {type(value).__name__}, whose ops run in Python; "
                "replace it by a plain tensor, as dequantize() gives for a quantized one"
            )


def takes_a_dict(schema: Any) -> bool:
    return len(schema.arguments) > 1 and isinstance(schema.arguments[1].type, torch.DictType)
