"""Running a model without changing it, and without a copy of its weights."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tracefold import _native
from tracefold._holdings import holdings, members_of, path_of, set_members

# Some writes are not declared, such as a batch norm's to its statistics. Small buffers are copied ahead for those.
MOST_ELEMENTS_COPIED_AHEAD = 1 << 16


class SavedTensor:
    """Where a tensor's elements lie and, once `copy` was called, what they were."""

    def __init__(self, path: str, tensor: torch.Tensor) -> None:
        self.path, self.tensor = path, tensor
        self.is_written = False
        self._data = tensor.data
        self._contents: torch.Tensor | None = None

    def copy(self) -> None:
        if self._contents is None:
            self._contents = self._data.clone()

    def restore(self) -> None:
        is_dense = is_dense_with_values(self._data)
        if is_dense and not (self.tensor.dtype == self._data.dtype and self.tensor.is_set_to(self._data)):
            self.tensor.data = self._data
        if self._contents is None:
            return
        # A tensor that did not change may lie in memory that cannot be written.
        if self.is_written or (is_dense and not torch.equal(bits_of(self._data), bits_of(self._contents))):
            self.is_written = True
            with torch.inference_mode(self._data.is_inference()):
                (self._data if is_dense else self.tensor).copy_(self._contents)


class Snapshot:
    """The state of a model. A large tensor is copied only when an op is about to write to it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._holders: list[tuple[str, Any, dict[Any, Any]]] = []
        self._tensors: dict[int, list[SavedTensor]] = collections.defaultdict(list)  # By their memory.
        self._resets: list[Callable[[], object]] = []
        for path, value in holdings(model):
            self._save(path, value)

    def written(self) -> dict[str, torch.Tensor]:
        """The tensors that were written to in any `undone` block so far, by their paths."""
        return {saved.path: saved.tensor for group in self._tensors.values() for saved in group if saved.is_written}

    def assigned(self) -> dict[str, Any]:
        """The attributes and entries that now hold another object, by their paths."""
        return {
            path_of(path, key): member
            for path, holder, members in self._holders
            for key, member in members_of(holder).items()
            if key not in members or members[key] is not member
        }

    @contextlib.contextmanager
    def undone(self, *, watch: bool = True) -> Iterator[None]:
        """Puts back the model and the random state when the block ends.

        Turn off `watch` only for code that writes where earlier blocks did, such as a trace of theirs.
        """
        with torch.no_grad(), torch.random.fork_rng([]), torch.jit.optimized_execution(False):
            try:
                with watching(self._before_write) if watch else contextlib.nullcontext():
                    yield
            finally:
                self._restore()

    def _save(self, path: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            saved = SavedTensor(path, value)
            self._tensors[memory_of(value)].append(saved)
            if not isinstance(value, torch.nn.Parameter) and value.numel() <= MOST_ELEMENTS_COPIED_AHEAD:
                saved.copy()
        elif isinstance(value, torch.jit.ScriptModule):
            self._resets.append(_native.SavedAttributes(value._c).restore)
        elif isinstance(value, torch.Generator):
            self._resets.append(functools.partial(value.set_state, value.get_state()))
        elif hasattr(type(value), "__array_interface__"):  # NumPy need not be installed.
            if hasattr(value, "flags") and value.flags.writeable and value.size <= MOST_ELEMENTS_COPIED_AHEAD:
                self._resets.append(functools.partial(value.__setitem__, ..., value.copy()))
        elif not isinstance(value, tuple):
            self._holders.append((path, value, members_of(value)))

    def _before_write(self, target: torch.Tensor) -> None:
        for saved in self._tensors.get(memory_of(target), []):
            saved.copy()
            saved.is_written = True

    def _restore(self) -> None:
        for _, holder, members in self._holders:
            now = members_of(holder)
            if list(now) != list(members) or any(now[key] is not member for key, member in members.items()):
                set_members(holder, members)
        for reset in self._resets:
            reset()
        for group in self._tensors.values():
            for saved in group:
                saved.restore()


@contextlib.contextmanager
def watching(notify: Callable[[torch.Tensor], None]) -> Iterator[None]:
    """torch.compile would never again compile a function that it meets under a watcher, as torch.cond's is."""
    had_compiler = "torch._dynamo" in sys.modules
    try:
        with (
            torch.compiler.set_stance("force_eager") if had_compiler else contextlib.nullcontext(),
            WriteWatcher(notify),
        ):
            yield
    finally:
        if not had_compiler and "torch._dynamo" in sys.modules:
            torch.compiler.reset()


class WriteWatcher(TorchDispatchMode):
    """Shows `notify` each tensor that an op is about to write to."""

    supports_higher_order_operators = True

    def __init__(self, notify: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self._notify = notify

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it, which takes seconds.

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for target in written_arguments(op, args, kwargs) if isinstance(op, torch._ops.OpOverload) else ():
            if isinstance(target, torch.Tensor):
                self._notify(target)
        return op(*args, **kwargs)


def written_arguments(op: torch._ops.OpOverload, args: Any, kwargs: Any) -> list[Any]:
    """Those that it declares, and the statistics of a norm in training mode."""
    is_norm = "norm" in op._schema.name
    if not op._schema.is_mutable and not is_norm:
        return []
    parameters = op._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | dict(kwargs)
    names = [p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write]
    if is_norm and (given.get("training") or given.get("use_input_stats")):
        names += ["running_mean", "running_var"]
    return list(tree_leaves([given.get(name) for name in names]))


def is_dense_with_values(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def memory_of(tensor: torch.Tensor) -> int:
    """The same number for all views of one storage."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike numbers, bits are equal to themselves even in a NaN."""
    return tensor.resolve_conj().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
