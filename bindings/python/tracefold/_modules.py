"""Optimized modules: their files, their pickles, and what a server asks of them."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch.jit import _serialization  # Newer versions of PyTorch have `load` only here.

from tracefold import _native

PathLike = str | os.PathLike[str]


class OptimizedModule(torch.jit.RecursiveScriptModule):
    """A ScriptModule that can be pickled. Calls release the GIL."""

    def __reduce__(self) -> tuple[Callable[[bytes], OptimizedModule], tuple[bytes]]:
        return from_archive, (self.save_to_buffer(),)


def wrap(native_module: Any) -> OptimizedModule:
    module = torch.jit._recursive.wrap_cpp_module(native_module)
    object.__setattr__(module, "__class__", OptimizedModule)
    return cast(OptimizedModule, module)


def from_archive(archive: bytes) -> OptimizedModule:
    """Stored pickles name this function, so it must stay where it is."""
    return wrap(_serialization.load(io.BytesIO(archive))._c)


def load(path: PathLike) -> OptimizedModule:
    """Reads a TorchScript file, optimized or not, or an archive from `torch.export.save`."""
    return wrap(_native.load(os.fspath(path)))


def save(module: torch.jit.ScriptModule, path: PathLike) -> None:
    """Writes a TorchScript file. If anything fails, an older file at that path stays whole."""
    _native.save(module._c, os.fspath(path))


def warm_up(module: torch.jit.ScriptModule, calls: str | Iterable[str]) -> None:
    """Prepares for calls with these shapes, such as `"1x3x224x224"` or `"1x128:int64,1x128:int64"`."""
    _native.warm_up(module._c, [calls] if isinstance(calls, str) else list(calls))


def counters(module: torch.jit.ScriptModule) -> dict[str, int]:
    """The module's `plans`, `plans_made`, `hits`, `fallbacks`, `arena_bytes` and `weight_bytes`."""
    return _native.counters(module._c)
