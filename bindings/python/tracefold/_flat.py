"""A model as a function from tensors to tensors, which is all that a trace can hold, and the way back."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from inspect import Parameter, Signature
from typing import Any

import torch
from torch.utils._pytree import (
    keystr,
    tree_flatten,
    tree_leaves,
    tree_leaves_with_path,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)

from tracefold import _native
from tracefold._calls import Call
from tracefold._examples import REQUIRED, Arguments, Parameters
from tracefold._holdings import REGISTRIES
from tracefold._modules import wrap
from tracefold._native import Error
from tracefold._script import FIXED, Code, Forward, type_of

COMPUTED = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
USE_COMPILE = 'use torch.compile(model, backend="tracefold")'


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
    if not isinstance(value, COMPUTED | FIXED):
        hint = ", as use_cache=False does" if "past_key_values" in path else ""
        raise Error(
            f"{path} is of the class {type(value).__name__}, but a TorchScript module takes and returns only "
            f"tensors, numbers, strings, None and containers of those; leave it out{hint}, or {USE_COMPILE}"
        )


def outline_of(call: Call) -> str:
    """All of it but the tensors."""
    return repr(tree_map_only(torch.Tensor, lambda _: ..., call))


def tensors_of(call: Call) -> Call:
    return tuple(leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor))


class Flattening:
    """What is no tensor among the arguments is fixed at the first example's value."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        self._model, self._arguments = model, arguments
        self._source = Forward()
        self._recorded: Any = None
        defaults, first = Parameters.of(model).defaults, arguments.calls[0]
        for name, value in zip(arguments.names, first, strict=False):
            for path, leaf in tree_leaves_with_path(value):
                require_leaf(leaf, name + keystr(path))
            self._source.add_argument(name, value, defaults.get(name, REQUIRED))
        for number, call in enumerate(arguments.calls[1:], start=2):
            if outline_of(call) != outline_of(first):
                raise Error(
                    f"example {number} differs from the first in more than its tensors, but all else becomes "
                    f"fixed in the result; make a module for each kind of call, or {USE_COMPILE}"
                )

    def module(self) -> torch.nn.Module:
        """It takes the `tensors_of` a call. Its parameters and submodules are the model's, under the same paths."""

        def forward(_: Any, *tensors: torch.Tensor) -> Call:
            leaves, structure = tree_flatten(self._arguments.calls[0])
            unread = iter(tensors)
            call = tree_unflatten([next(unread) if isinstance(x, torch.Tensor) else x for x in leaves], structure)
            self._recorded = plain(self._arguments.call(self._model, call))
            computed = (leaf for leaf in tree_leaves(self._recorded) if isinstance(leaf, COMPUTED))
            # An archive cannot hold a truth value as a result.
            return tuple(torch.sym_ite(x, 1, 0) if isinstance(x, torch.SymBool) else x for x in computed)

        # An export's checks name its arguments.
        names = ["self", *self._tensor_names()]
        vars(forward)["__signature__"] = Signature(
            [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        )
        flat = type(type(self._model).__name__, (torch.nn.Module,), {"forward": forward})()
        vars(flat).update({name: vars(self._model)[name] for name in (*REGISTRIES, "_non_persistent_buffers_set")})
        flat.training = False
        return flat

    def _tensor_names(self) -> Iterator[str]:
        for name, value in zip(self._arguments.names, self._arguments.calls[0], strict=False):
            is_one = isinstance(value, torch.Tensor)
            yield from [name] if is_one else (f"{name}__{number}" for number in range(len(tensors_of(value))))

    def restore(self, recording: torch.jit.ScriptModule, result: Any) -> torch.jit.ScriptModule:
        """Gives a recording of `module` the model's signature. `result` is the model's, on the first example."""
        leaves, structure = tree_flatten(self._recorded)
        if structure != tree_structure(result):
            raise Error("the model returns other things while it is captured than otherwise")
        computed = [place for place, leaf in enumerate(leaves) if isinstance(leaf, COMPUTED)]
        kinds = [type_of(leaf) for leaf in tree_leaves(result)]
        for number, place in enumerate(computed):
            read, kind = f"inner_results[{number}]", kinds[place]
            # A trace holds sizes in tensors.
            leaves[place] = Code(read if kind == "Tensor" else f"{kind}({read})", kind)
        source = self._source.returning(tree_unflatten(leaves, structure))
        return wrap(_native.wrap_forward(recording._c, source), {})
