"""A model's arguments and results, as a graph takes and returns them."""

from __future__ import annotations

import dataclasses
import keyword
import math
from collections.abc import Mapping
from typing import Any

import torch

from tracefold._calls import Call
from tracefold._examples import REQUIRED, Arguments
from tracefold._native import Builder, Emitter, Error, Value
from tracefold._private import keystr, tree_leaves_with_path, tree_map_only
from tracefold._recorder import USE_COMPILE

FIXED = bool | int | float | str | None
PLAIN_TYPES = {
    torch.Tensor: torch.TensorType,
    bool: torch.BoolType,
    int: torch.IntType,
    float: torch.FloatType,
    str: torch.StringType,
    type(None): torch.NoneType,
}


def plain(value: Any, path: str = "the result") -> Any:
    """The same in tuples, lists and dicts. A dataclass or a model's output class becomes a dict."""
    if isinstance(value, tuple | list):
        parts = [plain(part, f"{path}[{place}]") for place, part in enumerate(value)]
        return parts if isinstance(value, list) else tuple(parts)
    if not isinstance(value, Mapping) and dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping):
        require_leaf(value, path)
        return value
    if not any(all(isinstance(key, kind) for key in value) for kind in (str, int)):
        raise Error(f"the keys of {path} must be all strings or all integers")
    return {key: plain(part, f"{path}[{key!r}]") for key, part in value.items()}


def require_leaf(value: Any, path: str) -> None:
    if not isinstance(value, torch.Tensor | FIXED):
        hint = ", as use_cache=False does" if type(value).__name__.endswith("Cache") else ""
        raise Error(
            f"{path} is of the class {type(value).__name__}, but an optimized module takes and returns only "
            f"tensors, numbers, strings, None and containers of those; leave it out{hint}, or {USE_COMPILE}"
        )


def require_one_kind_of_call(arguments: Arguments) -> None:
    """What is no tensor among the arguments is fixed at the first example's value."""

    def outline_of(call: Call) -> str:
        return repr(tree_map_only(torch.Tensor, lambda _: ..., call))

    for name, value in zip(arguments.names, arguments.calls[0], strict=False):
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name == "self":
            raise Error(f"an optimized module cannot have an argument named {name!r}; rename it")
        for path, leaf in tree_leaves_with_path(value):
            require_leaf(leaf, name + keystr(path))
    for number, call in enumerate(arguments.calls[1:], start=2):
        if outline_of(call) != outline_of(arguments.calls[0]):
            raise Error(
                f"example {number} differs from the first in more than its tensors, but all else becomes "
                f"fixed in the result; make a module for each kind of call, or {USE_COMPILE}"
            )


def type_of(value: Any) -> Any:
    if isinstance(value, tuple | list | Mapping):
        return container_type(value, [type_of(part) for part in parts_of(value)])
    return next(kind.get() for python, kind in PLAIN_TYPES.items() if isinstance(value, python))


def parts_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, Mapping) else container)


def container_type(container: Any, parts: list[Any]) -> Any:
    """A list of mixed types becomes a tuple."""
    is_uniform = len(set(map(str, parts))) <= 1
    element = parts[0] if parts else torch.TensorType.get()
    if isinstance(container, Mapping):
        return torch.DictType(type_of(next(iter(container), "")), element if is_uniform else torch.AnyType.get())
    return torch.ListType(element) if isinstance(container, list) and is_uniform else torch.TupleType(parts)


def emit_arguments(builder: Builder, arguments: Arguments, defaults: Mapping[str, Any]) -> list[tuple[str, Value]]:
    """Makes the graph's inputs, and returns the tensors among them, each with its name."""
    named = list(zip(arguments.names, arguments.calls[0], strict=False))
    # TorchScript allows defaults only at the end.
    optional = len(named)
    while optional and is_default(named[optional - 1][1], defaults.get(named[optional - 1][0], REQUIRED)):
        optional -= 1
    tensors: list[tuple[str, Value]] = []
    for place, (name, example) in enumerate(named):
        value = builder.add_argument(name, type_of(example), [example] if place >= optional else [])
        take_apart(builder.body(), value, name, [call[place] for call in arguments.calls], tensors)
    return tensors


def is_default(example: Any, default: Any) -> bool:
    is_infinite = isinstance(example, float) and math.isinf(example)
    return isinstance(example, FIXED) and type(example) is type(default) and example == default and not is_infinite


def take_apart(
    emitter: Emitter, value: Value, path: str, examples: list[Any], tensors: list[tuple[str, Value]]
) -> None:
    example = examples[0]

    def require(actual: Value, wanted: Any, message: str) -> None:
        emitter.require(
            emitter.compute("eq", [actual, emitter.constant(wanted)]), f"{path} must {message}, as in the example"
        )

    if isinstance(example, torch.Tensor):
        if all((x.dtype, x.dim()) == (example.dtype, example.dim()) for x in examples):
            emitter.insist(value, path, example.dtype, [None] * example.dim())
        tensors.append((path, value))
    elif isinstance(example, tuple | list | Mapping):
        if isinstance(example, Mapping) and value.type.getValueType() == torch.AnyType.get():
            raise Error(f"{path} is a dict with values of different types; pass them as separate arguments")
        if not isinstance(value.type, torch.TupleType):
            require(emitter.length(value), len(example), f"have {len(example)} entries")
        keys = list(example) if isinstance(example, Mapping) else range(len(example))
        parts = (
            [emitter.look_up(value, key) for key in keys]
            if isinstance(example, Mapping)
            else emitter.unpack(value, len(keys))
        )
        for key, part in zip(keys, parts, strict=True):
            take_apart(emitter, part, f"{path}[{key!r}]", [x[key] for x in examples], tensors)
    elif example is not None:
        require(value, example, f"be {example!r}")


def emit_result(emitter: Emitter, result: Any) -> Value:
    """Its leaves are values of the graph."""
    if isinstance(result, Value):
        return result
    parts = [emit_result(emitter, part) for part in parts_of(result)]
    kind = container_type(result, [part.type for part in parts])
    if isinstance(result, Mapping):
        parts = [x for key, part in zip(result, parts, strict=True) for x in (emitter.constant(key), part)]
    return emitter.container(kind, parts)
