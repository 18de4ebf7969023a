"""Optimized modules: their files, their pickles, and what a server asks of them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch.compiler import is_dynamo_compiling

from tracefold import _native
from tracefold._private import has_any_global_hook, wrap_script_module
from tracefold._warnings import warn

NOT_SHARED = (
    "{} MB of weights were packed while loading, so processes do not share them; if the file is from an older "
    "release or another kind of CPU, load and save it once here"
)

PathLike = str | os.PathLike[str]
ExtraFiles = dict[str, bytes]


class OptimizedModule(torch.jit.RecursiveScriptModule):
    """A ScriptModule that can be pickled. Calls release the GIL."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or is_dynamo_compiling() or has_any_global_hook():
            return super().__call__(*args, **kwargs)
        own = self.__dict__  # A module's `__getattr__` slows every attribute.
        has_hooks = own["_forward_hooks"] or own["_forward_pre_hooks"]
        result = NotImplemented if has_hooks else _native.quick_call(own.get("forward"), args)
        return super().__call__(*args) if result is NotImplemented else result

    def __reduce__(self) -> tuple[Callable[..., OptimizedModule], tuple[bytes, ExtraFiles]]:
        return from_archive, (self.save_to_buffer(), extra_files_of(self))

    def __copy__(self) -> OptimizedModule:
        return wrap(copy.copy(self._c), extra_files_of(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> OptimizedModule:
        return wrap(_native.copy(self._c), extra_files_of(self))


def wrap(native_module: Any, extra_files: ExtraFiles) -> OptimizedModule:
    module = wrap_script_module(native_module)
    object.__setattr__(module, "__class__", OptimizedModule)
    object.__setattr__(module, "_extra_files", extra_files)
    return cast(OptimizedModule, module)


def extra_files_of(module: object) -> ExtraFiles:
    """Those of the archive that the module came from, such as its labels."""
    return dict(vars(module).get("_extra_files", {}))


def from_archive(archive: bytes, extra_files: ExtraFiles | None = None) -> OptimizedModule:
    """Stored pickles name this function, so it must stay where it is."""
    return wrap(_native.load_bytes(archive), extra_files or {})


def load(path: PathLike, *, mmap: bool = False) -> OptimizedModule:
    """Reads a TorchScript file, optimized or not, or an archive from `torch.export.save`.

    With `mmap`, processes share the weights where they lie in the file. Do not then overwrite it in place.
    """
    module = wrap(*_native.load(os.fspath(path), mmap))
    if mmap:
        counts = counters(module)
        private = counts["weight_bytes"] - counts["shared_bytes"]
        if private > max(counts["shared_bytes"] // 4, 1 << 20):
            warn([NOT_SHARED.format(private >> 20)])
    return module


def save(module: torch.jit.ScriptModule, path: PathLike) -> None:
    """Writes a TorchScript file. If anything fails, an older file at that path stays whole."""
    _native.save(module._c, os.fspath(path), extra_files_of(module))


def warm_up(module: torch.jit.ScriptModule, calls: str | Iterable[str]) -> None:
    """Prepares for calls with these shapes, such as `"1x3x224x224"` or `"1x128:int64,1x128:int64"`."""
    _native.warm_up(module._c, [calls] if isinstance(calls, str) else list(calls))


def counters(module: torch.jit.ScriptModule) -> dict[str, int]:
    """The module's `plans`, `plans_made`, `hits`, `fallbacks`, `arena_bytes`, `weight_bytes` and `shared_bytes`."""
    return _native.counters(module._c)
