"""The ops and modules in PyTorch's OpInfo and ModuleInfo databases, and their samples."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

# A few generators yield thousands, nearly all alike.
MOST_SAMPLES_TO_CHOOSE_FROM = 100


@dataclass(frozen=True)
class Sample:
    make_function: Callable[[], Callable[..., Any]]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    def __str__(self) -> str:
        outline = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", self.arguments)
        return str(outline).replace("'", "").replace("torch.", "")


@dataclass(frozen=True)
class Subject:
    name: str
    generate: Callable[[], Iterator[Sample]]

    @property
    def has_defined_values(self) -> bool:
        return "empty" not in self.name and not self.name.startswith("resize_")

    def samples(self, count: int, seed: int) -> list[tuple[Sample, Sample]]:
        """The largest sample, then others by chance. Each comes with a twin that has other values."""
        first, second = self._draw(seed), self._draw(seed + 1)
        pairs = [(a, b if str(a) == str(b) else a) for a, b in zip(first, second, strict=False)]
        random.Random(seed).shuffle(pairs)
        sizes = [sum(tensor.numel() for tensor in sample.tensors()) for sample, _ in pairs]
        return [pairs.pop(sizes.index(max(sizes))), *pairs][:count] if pairs else []

    def _draw(self, seed: int) -> list[Sample]:
        seed_everything(seed)
        return list(itertools.islice(self.generate(), MOST_SAMPLES_TO_CHOOSE_FROM))


def all_subjects() -> list[Subject]:
    ops = [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]
    subjects = [Subject(op.full_name, partial(samples_of_op, op)) for op in ops]
    return subjects + [Subject(module.name, partial(samples_of_module, module)) for module in module_db]


def samples_of_op(op: Any) -> Iterator[Sample]:
    # The method `sample_inputs` would reseed, and so give the same values at every draw.
    for sample in op.sample_inputs_func(op, "cpu", torch.float32, False):
        yield Sample(op.get_op, ((sample.input, *sample.args), sample.kwargs))


def samples_of_module(module: Any) -> Iterator[Sample]:
    def construct(call: Any) -> Any:
        return module.module_cls(*call.args, **call.kwargs).eval()

    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": False}
    for sample in module.module_inputs_func(module, **options):
        if (call := sample.forward_input) is not None:
            yield Sample(partial(construct, sample.constructor_input), (call.args, call.kwargs))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def seed_everything(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
