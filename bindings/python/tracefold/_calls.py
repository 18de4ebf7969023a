"""The arguments of one call."""

from __future__ import annotations

from typing import Any, TypeAlias

import torch

from tracefold import _native
from tracefold._private import tree_leaves, tree_map_only

Call: TypeAlias = tuple[Any, ...]


def tensors_of(call: Call) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor)]


def copy_of(call: Call) -> Call:
    """Tensors that shared memory still do."""
    copies = iter(_native.copy_tensors(tensors_of(call)))
    return tuple(tree_map_only(torch.Tensor, lambda _: next(copies), call))
