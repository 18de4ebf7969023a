"""Calling a module for many callers."""

from __future__ import annotations

from typing import Any

import torch

from tracefold import _native


class Batcher:
    """Any number of threads may call it as they would the module. Calls that are waiting anyway run as one, where
    the module's graph proves that this changes nothing. With `max_waiting` in the queue, a call raises `QueueFull`.
    """

    def __init__(
        self, module: torch.jit.ScriptModule, *, workers: int = 1, max_rows: int = 32, max_waiting: int = 256
    ) -> None:
        options = _native.BatchOptions()
        options.workers, options.max_rows, options.max_waiting = workers, max_rows, max_waiting
        self._module, self._native = module._c, _native.Batcher(module._c, options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._native.call(self._module, *args, **kwargs)

    @property
    def why_apart(self) -> str | None:
        """Why calls are not joined, or None if they are."""
        return self._native.why_apart() or None

    def counters(self) -> dict[str, int]:
        """Its `calls`, `runs`, `joined_calls` and `failed_joins` so far, and the calls `waiting` now."""
        return self._native.counters()
