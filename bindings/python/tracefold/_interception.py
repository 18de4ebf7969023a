"""Shows a recorder all that Python asks of PyTorch in a block, on this thread."""

from __future__ import annotations

import builtins
import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from tracefold import _indexing  # noqa: F401  It adds to the queries.
from tracefold._control import call_higher_order, call_script
from tracefold._encoders import project_for_attention
from tracefold._numbers import compute, is_symbolic
from tracefold._ops import Ops, tensors_in
from tracefold._private import (
    HigherOrderOperator,
    functions_off,
    is_recording,
    run_eagerly,
    transposers_of_block_masks,
    without_top_mode,
)
from tracefold._queries import QUERIES
from tracefold._recorder import Recorder
from tracefold._terms import Place

ONE_AT_A_TIME = threading.RLock()

# A function that is to answer True. Libraries that hear it leave out their shortcuts for special sizes and values.
Claim = tuple[types.ModuleType, str]
COMPILING: Claim = torch.compiler, "is_compiling"
TRACING: Claim = torch.jit, "is_tracing"


class Functions(TorchFunctionMode):
    def __init__(self, ops: Ops) -> None:
        super().__init__()
        self._ops = ops

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if handler := QUERIES.get(function):
            return handler(self._ops, function, *args, **kwargs)
        if function is torch.Tensor.stft:  # Of the methods that are written in Python, it alone reads sizes.
            return self.run(torch.stft, *args, **kwargs)
        if isinstance(function, types.FunctionType) and function.__module__ == "torch.amp.autocast_mode":
            return function(*args, **kwargs)  # The end of a call of ours would undo it.
        if isinstance(function, types.FunctionType) and not function.__module__.startswith("torch."):
            for tensor in tensors_in((args, kwargs)):  # This mode is off inside it.
                self._ops.recorder.pin_sizes(tensor)
        return self._ops.call(function, *args, **kwargs)

    def run(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """For the model's own code, from inside a handler."""
        with self:
            return function(*args, **kwargs)


@contextlib.contextmanager
def recording(recorder: Recorder, claim: Claim | None = None) -> Iterator[Ops]:
    ops = Ops(recorder)
    functions = Functions(ops)
    with ONE_AT_A_TIME, contextlib.ExitStack() as stack:
        for owner, name, replacement in replacements(ops, functions, claim):
            original = getattr(owner, name)
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, standing_in(original, replacement, functions))
        stack.enter_context(following_modules(recorder))
        with run_eagerly(), ops, functions:
            yield ops


def standing_in(original: Any, replacement: Callable[..., Any], functions: Functions) -> Any:
    """Other threads, and the recorder's own code, get the original."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if is_recording(functions) else original(*args, **kwargs)

    return stand_in


def replacements(
    ops: Ops, functions: Functions, claim: Claim | None
) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """What no mode can see."""

    # The mode is off while it handles a function, so those that are written in Python must not ask it to.
    # Nor must attention see it, which would leave its fused path.
    for module in (torch.nn.functional, torch.functional, torch.overrides):
        for name in ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"):
            yield module, name, lambda *_: False

    yield torch.nn.functional, "_in_projection_packed", project_for_attention

    def higher_order(_: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        with without_top_mode():
            return call_higher_order(ops, functions.run, op, *args, **kwargs)

    yield HigherOrderOperator, "__call__", higher_order

    for module, name in transposers_of_block_masks():  # It would use vmap.
        yield module, name, lambda _, counts, indices, *_sizes: (counts, indices)

    def script(call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        with functions_off():
            return call_script(ops, function, call, args, kwargs)

    for kind in (torch.jit.ScriptFunction, torch.ScriptMethod):
        yield kind, "__call__", script

    if not ops.recorder.setting.may_stay_in_python:  # A graph from torch.compile starts none.
        for owner, name in ((threading.Thread, "start"), (ThreadPoolExecutor, "submit")):
            yield owner, name, lambda *_, **__: ops.recorder.refuse("it hands work to another thread")

    # These would take a size itself, where the model needs no more than a comparison, or nothing.
    yield builtins, "len", lambda length, x: x.__len__() if isinstance(x, torch.Tensor) else length(x)
    for name in ("max", "min"):
        yield builtins, name, functools.partial(extreme, name)
    yield torch, "broadcast_shapes", broadcast_shapes
    yield torch.distributions.Distribution, "_validate_sample", lambda *_: None  # The ops check the same sizes.
    if claim is not None:
        yield *claim, lambda _: True


def broadcast_shapes(_: Any, *shapes: Any) -> Any:
    return torch.broadcast_tensors(*(torch.zeros(()).expand(shape) for shape in [(), *shapes]))[0].shape


def extreme(name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
    values = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    if kwargs or not any(map(is_symbolic, values)) or not all(isinstance(x, int | float) for x in values):
        return function(*args, **kwargs)
    return functools.reduce(lambda a, b: compute(name, function, a, b), values)


@contextlib.contextmanager
def following_modules(recorder: Recorder) -> Iterator[None]:
    thread = threading.get_ident()

    def enter(module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == thread:
            path = recorder.setting.paths.get(id(module))
            recorder.modules.append(
                recorder.modules[-1] if path is None else Place(path, not any(True for _ in module.children()))
            )

    def leave(*_: Any) -> None:
        if threading.get_ident() == thread:
            recorder.modules.pop()

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
        yield
