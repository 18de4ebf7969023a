"""The optimized modules of one graph from torch.compile.

torch.compile passes the weights at every call, and uses one graph for all instances of a class. A build is a module
that holds one instance's weights as constants. It serves while their fingerprints stay the same.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tracefold._calls import Call
from tracefold._native import Fingerprints

Run: TypeAlias = Callable[[Call], Any]
Instance: TypeAlias = tuple[int, ...]

# After this many builds in a row that served a single call, weights must be seen twice before they get one.
MOST_WASTED_BUILDS = 3


@dataclass
class Build:
    run: Run
    weights: list[int]  # The slots of its constants.
    fingerprints: list[int]
    changed: set[int]  # The slots whose change led to it.
    held: list[Any] = field(default_factory=list)
    is_reused: bool = False


class Found(NamedTuple):
    run: Run
    weights: Fingerprints  # `run` reads some weights in place. They stay alive as long as this does.


class Builds:
    """`make` optimizes the graph for a call, with the tensors in the given slots as constants."""

    def __init__(self, weights: list[int], parameters: list[int], make: Callable[[Call, list[int]], Run]) -> None:
        self._weights, self._parameters, self._make = weights, set(parameters), make
        self._identifying = parameters or weights  # A buffer may be replaced, and the instance stay the same.
        self._builds: dict[Instance, Build] = {}
        self._wasted = 0
        self._last_seen: dict[Instance, list[int]] = {}
        self._lock = threading.Lock()

    def find(self, arguments: Call) -> Found | None:
        """None while the weights change at every call."""
        instance = tuple([id(arguments[slot]) for slot in self._identifying])
        if found := self._current(instance, arguments):
            return found
        with self._lock:
            return self._current(instance, arguments) or self._build(instance, arguments)

    def _current(self, instance: Instance, arguments: Call) -> Found | None:
        build = self._builds.get(instance)
        if build is None or build.fingerprints != (now := Fingerprints(arguments, build.weights)).values:
            return None
        build.is_reused, self._wasted = True, 0
        return Found(build.run, now)

    def _build(self, instance: Instance, arguments: Call) -> Found | None:
        weights, changed = self._replace(instance, arguments)
        now = Fingerprints(arguments, weights)
        if self._wasted >= MOST_WASTED_BUILDS and self._last_seen.get(instance) != now.values:
            self._last_seen = {instance: now.values}
            return None
        build = Build(self._make(arguments, weights), weights, now.values, changed)
        # The build goes with its instance's memory. A weak reference to a tensor itself would stop `swap_tensors`.
        for slot in set(weights) & set(self._identifying):
            build.held.append(weakref.ref(arguments[slot].untyped_storage(), lambda _: self._drop(instance)))
        self._builds[instance] = build
        return Found(build.run, now)

    def _replace(self, instance: Instance, arguments: Call) -> tuple[list[int], set[int]]:
        """Drops a stale build. A buffer that changes twice in a row while no parameter does is state."""
        old = self._drop(instance)
        if old is None:
            return self._weights, set()
        now = Fingerprints(arguments, old.weights).values
        changed = {slot for slot, a, b in zip(old.weights, old.fingerprints, now, strict=True) if a != b}
        if changed & self._parameters:
            return old.weights, set()
        return [slot for slot in old.weights if slot not in changed & old.changed], changed

    def _drop(self, instance: Instance) -> Build | None:
        build = self._builds.pop(instance, None)
        if build and not build.is_reused:
            self._wasted += 1
        return build
