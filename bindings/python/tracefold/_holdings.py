"""All that a model holds: its submodules' attributes, and the containers and objects among those."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from tracefold import _native

# The dicts in which a module keeps what users know as its attributes.
REGISTRIES = ("_parameters", "_buffers", "_modules")


def holdings(model: object) -> Iterator[tuple[str, Any]]:
    """Yields each object with its path: once, unless it is a plain value."""
    pending: collections.deque[tuple[str, Any]] = collections.deque([("", model)])
    seen: dict[int, Any] = {}  # It keeps them alive, so that no address is used twice.
    while pending:
        path, value = pending.popleft()
        if id(value) in seen:
            continue
        yield path, value
        if isinstance(value, str | int | float | None):
            continue
        seen[id(value)] = value
        pending += ((path_of(path, key), member) for key, member in members_of(value).items())
        if isinstance(value, torch.jit.ScriptModule):
            pending += ((path_of(path, name), tensor) for name, tensor in _native.tensor_attributes(value._c))
        elif has_own_attributes(value):
            pending.append((path, vars(value)))


def path_of(owner: str, key: Any) -> str:
    return owner if isinstance(key, str) and key in REGISTRIES else f"{owner}.{key}".removeprefix(".")


def has_own_attributes(value: Any) -> bool:
    """Classes, functions, loggers and the like belong to the process, and lead to all else in it."""
    if isinstance(value, type | types.ModuleType | torch.Tensor) or not hasattr(value, "__dict__"):
        return False
    package = type(value).__module__.partition(".")[0]
    return package not in sys.stdlib_module_names or isinstance(value, types.SimpleNamespace)


def members_of(value: Any) -> dict[Any, Any]:
    """The entries of a container, or the slots of an object."""
    if isinstance(value, dict):
        return dict(value.items())
    if isinstance(value, list | tuple | set | collections.deque):
        return dict(enumerate(value))
    return {name: getattr(value, name) for name in slots_of(value) if hasattr(value, name)}


def set_members(value: Any, members: dict[Any, Any]) -> None:
    """The inverse of `members_of`."""
    if isinstance(value, dict):
        value.clear()
        for key, member in members.items():
            value[key] = member
    elif isinstance(value, set):
        value.clear()
        value.update(members.values())
    elif isinstance(value, list | collections.deque):
        value.clear()
        value.extend(members.values())
    else:
        for name in members_of(value):
            delattr(value, name)
        for name, member in members.items():
            setattr(value, name, member)


def slots_of(value: Any) -> list[str]:
    classes = (c for c in type(value).__mro__ if "__slots__" in vars(c))
    own = (c for c in classes if c.__module__.partition(".")[0] not in sys.stdlib_module_names)
    return [name for c in own for name, slot in vars(c).items() if isinstance(slot, types.MemberDescriptorType)]
