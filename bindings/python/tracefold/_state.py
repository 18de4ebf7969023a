"""What `forward` assigns to the model. Tensors and numbers become state of the graph. All else must be a cache."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from tracefold import _numbers
from tracefold._holdings import members_of, set_members
from tracefold._numbers import value_of
from tracefold._private import memory_of
from tracefold._recorder import Known, Level, Recorder
from tracefold._snapshot import Change, Snapshot
from tracefold._terms import Attribute, Constant, Term


class Slot(NamedTuple):
    holder: Any
    key: Any
    attribute: Attribute

    def get(self) -> Any:
        return members_of(self.holder).get(self.key)

    def set(self, value: Any) -> None:
        set_members(self.holder, members_of(self.holder) | {self.key: value})


def first_value_for(change: Change) -> Any:
    """None unless the graph can hold both the old value and the new one in one attribute."""
    old, new = value_of(change.old), value_of(change.new)
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        return old
    if type(old) in (int, float) and type(new) in (int, float):
        return type(old + new)(old)
    return None


class State:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._slots: dict[str, Slot] = {}
        self._written: set[int] = set()
        self._at_start: dict[str, Any] = {}

    def exists(self) -> bool:
        return bool(self._slots or self._written)

    def learn(self) -> bool:
        """From the model as a call has left it. True if recordings that were made before have missed something."""
        count = len(self._slots) + len(self._written)
        self._written |= {memory_of(tensor) for tensor in self._snapshot.written().values()}
        for change in self._snapshot.changes():
            if change.path not in self._slots and (first := first_value_for(change)) is not None:
                self._slots[change.path] = Slot(change.holder, change.key, Attribute(change.path, first, True))
        return len(self._slots) + len(self._written) > count

    def held(self, tensor: torch.Tensor) -> Known:
        """For a tensor that no op of the call has made."""
        path = self._snapshot.path_of(tensor)
        level = Level.VALUES if memory_of(tensor) in self._written else Level.NOTHING
        return Known(Constant.of(tensor) if path is None else Attribute(path, tensor), level)

    def begin(self, recorder: Recorder) -> None:
        """Each attribute gets an object of its own, so that reads and assignments can be told by identity."""
        for path, slot in self._slots.items():
            value = slot.get()
            if isinstance(value, torch.Tensor):
                value = value.detach()
                recorder.bind(value, Known(slot.attribute, Level.VALUES))
            else:
                value = _numbers.make(recorder, slot.attribute, type(slot.attribute.first)(value), Level.VALUES)
            slot.set(value)
            self._at_start[path] = value

    def assignments(self, recorder: Recorder) -> tuple[tuple[Attribute, Term], ...]:
        found = []
        for path, slot in self._slots.items():
            value, start = slot.get(), self._at_start[path]
            if value is start:
                continue
            kinds = (torch.Tensor,) if isinstance(start, torch.Tensor) else (int, type(start.value))
            if not isinstance(value, kinds):
                recorder.refuse(f"forward assigns values of different types to {path}")
            found.append((slot.attribute, recorder.term(value)))
            slot.set(value_of(value))
        return tuple(found)

    def caches(self) -> list[Change]:
        """The changes that the graph cannot hold."""
        return [change for change in self._snapshot.changes() if change.path not in self._slots]

    def forget_caches(self) -> None:
        kept = [(slot, slot.get()) for slot in self._slots.values()]
        self._snapshot.restore_attributes()
        for slot, value in kept:
            slot.set(value)
