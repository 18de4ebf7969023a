"""Makes the backend known to torch.compile where the package was not installed, and so has no entry point."""

from __future__ import annotations

import importlib.metadata
import sys
from collections.abc import Callable
from typing import Any

NAME = "tracefold"
REGISTRY = "torch._dynamo.backends.registry"


class Registrar:
    """Importing the registry takes seconds, so this watches imports until someone else has. It finds no module."""

    def __init__(self, backend: Callable[..., Any]) -> None:
        self._backend = backend

    def find_spec(self, *_: Any) -> None:
        if register_backend := getattr(sys.modules.get(REGISTRY), "register_backend", None):
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # The old list is in use.
            register_backend(self._backend, NAME)


def register(backend: Callable[..., Any]) -> None:
    """PyTorch refuses a name twice, and registers an entry point's itself."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name=NAME):
        registrar = Registrar(backend)
        sys.meta_path.insert(0, registrar)
        registrar.find_spec()
