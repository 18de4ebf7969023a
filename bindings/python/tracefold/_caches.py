"""Tells a cache from state that a graph cannot hold.

A graph always acts as the model's first call does. So whatever that call leaves in the model, beside the tensors
and numbers that are its state, must follow from sizes alone, and a second call must find it complete.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from tracefold._holdings import holdings
from tracefold._native import Error
from tracefold._numbers import Number, is_symbolic
from tracefold._private import memory_of
from tracefold._recorder import USE_COMPILE, Known, Level, Recorder
from tracefold._snapshot import Change
from tracefold._state import State
from tracefold._terms import Constant, Op


def refuse(change: Change) -> NoReturn:
    raise Error(
        f"cannot capture the model: forward keeps state in {change.path}, which a graph cannot hold; give it a "
        f"tensor or a number as its first value, or {USE_COMPILE}"
    )


def require_caches_only(state: State, record: Callable[..., Recorder]) -> None:
    """`record` records one call, with the given fields of its setting."""
    first = record()
    caches = state.caches()
    outlines = {change.path: outline_of(change.new) for change in caches}
    left = {id(x): (change, x) for change in caches for _, x in holdings(change.new)}
    read: list[Change] = []

    def held(tensor: torch.Tensor) -> Known:
        if id(tensor) in left and first.find(tensor) is not None:
            read.append(left[id(tensor)][0])
            if first.level_of(tensor) is Level.VALUES:
                refuse(read[-1])
        return state.held(tensor)

    def before_write(tensor: torch.Tensor) -> None:
        first.setting.before_write(tensor)
        for change, kept in left.values():
            if isinstance(kept, torch.Tensor) and memory_of(kept) == memory_of(tensor):
                refuse(change)

    def on_later_use(number: Number) -> None:
        if id(number) in left:
            read.append(left[id(number)][0])
            if number.level is Level.VALUES:
                refuse(read[-1])

    first.on_later_use = on_later_use
    second = record(held=held, before_write=before_write)
    if caches and work_of(first) != work_of(second):
        refuse(caches[0])
    for change in state.caches():
        is_updated = any(old.path == change.path and old.new is not change.new for old in read)
        if is_updated or outline_of(change.new) != outlines.get(change.path):
            refuse(change)


def work_of(recorder: Recorder) -> list[Any]:
    """The ops that read the inputs or the state, each with the plain values among its operands."""
    return [
        (step.name, [x for _, x in step.operands if isinstance(x, Constant) and not torch.is_tensor(x.value)])
        for step in recorder.steps
        if isinstance(step, Op) and step.is_on_values
    ]


def outline_of(value: Any) -> list[tuple[str, Any]]:
    """All of it but the tensors and the symbolic numbers, which the recorder follows."""

    def label(part: Any) -> Any:
        return ... if is_symbolic(part) else repr(part) if isinstance(part, int | float | str) else type(part)

    return [(path, label(part)) for path, part in holdings(value)]
