"""Running a model without changing it, and without a copy of its weights."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tracefold import _native
from tracefold._holdings import holdings, members_of, path_of, set_members
from tracefold._private import (
    DispatchMode,
    bits_of,
    is_dense_with_values,
    memory_of,
    run_eagerly,
    show_higher_order_ops_to,
    written_arguments,
)

# Some writes are not declared, such as a batch norm's to its statistics. Small buffers are copied ahead for those.
MOST_ELEMENTS_COPIED_AHEAD = 1 << 16


class Change(NamedTuple):
    """An attribute or an entry that holds another object than it did. `old` is None for one that is new."""

    path: str
    holder: Any
    key: Any
    old: Any
    new: Any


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

    def before_write(self) -> None:
        self.copy()
        self.is_written = True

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
        self._paths: dict[int, str] = {}
        self._resets: list[Callable[[], object]] = []
        for path, value in holdings(model):
            self._save(path, value)

    def written(self) -> dict[str, torch.Tensor]:
        """The tensors that were written to in any `undone` block so far, by their paths."""
        return {saved.path: saved.tensor for group in self._tensors.values() for saved in group if saved.is_written}

    def path_of(self, tensor: torch.Tensor) -> str | None:
        return self._paths.get(id(tensor))

    def changes(self) -> list[Change]:
        return [
            Change(path_of(path, key), holder, key, members.get(key), member)
            for path, holder, members in self._holders
            for key, member in (dict.fromkeys(members) | members_of(holder)).items()
            if members.get(key) is not member or key not in members
        ]

    @contextlib.contextmanager
    def undone(self, *, watch: bool = False) -> Iterator[None]:
        """Puts back the model and the random state when the block ends.

        Without `watch`, the block must call `before_write`, or write only where earlier blocks did.
        """
        with torch.no_grad(), torch.random.fork_rng([]), torch.jit.optimized_execution(False):
            try:
                with self.watching() if watch else contextlib.nullcontext():
                    yield
            finally:
                self.restore()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with run_eagerly(), WriteWatcher(self.before_write):
            yield

    def _save(self, path: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            saved = SavedTensor(path, value)
            self._tensors[memory_of(value)].append(saved)
            self._paths[id(value)] = path
            if not isinstance(value, torch.nn.Parameter) and value.numel() <= MOST_ELEMENTS_COPIED_AHEAD:
                saved.copy()
        elif isinstance(value, torch.jit.ScriptModule):
            self._resets.append(_native.SavedAttributes(value._c).restore)
        elif isinstance(value, torch.Generator):
            self._resets.append(functools.partial(value.set_state, value.get_state()))
        elif hasattr(type(value), "__array_interface__"):  # NumPy need not be installed.
            if hasattr(value, "flags") and value.flags.writeable and value.size <= MOST_ELEMENTS_COPIED_AHEAD:
                self._resets.append(functools.partial(value.__setitem__, ..., value.copy()))
        elif not isinstance(value, tuple | str | int | float | None):
            self._holders.append((path, value, members_of(value)))

    def before_write(self, target: torch.Tensor) -> None:
        for saved in self._tensors.get(memory_of(target), []):
            saved.before_write()

    def restore_attributes(self) -> None:
        for _, holder, members in self._holders:
            now = members_of(holder)
            if list(now) != list(members) or any(now[key] is not member for key, member in members.items()):
                set_members(holder, members)

    def restore(self) -> None:
        self.restore_attributes()
        for reset in self._resets:
            reset()
        for group in self._tensors.values():
            for saved in group:
                saved.restore()


class WriteWatcher(DispatchMode):
    """Shows `notify` each tensor that an op is about to write to."""

    supports_higher_order_operators = True

    def __init__(self, notify: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self._notify = notify
        show_higher_order_ops_to(WriteWatcher)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for target in written_arguments(op, args, kwargs):
            if isinstance(target, torch.Tensor):
                self._notify(target)
        return op(*args, **kwargs)
