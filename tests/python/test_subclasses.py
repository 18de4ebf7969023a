"""Tensors whose ops run in Python, as quantization libraries make them."""

import itertools

import pytest
import torch
import torchscript
from torch import nn
from torch.utils._pytree import tree_map_only

import tracefold

X = torch.randn(2, 4)


class Halved(torch.Tensor):
    """It has no memory of its own."""

    def __new__(cls, doubled):
        return cls._make_wrapper_subclass(cls, doubled.shape, dtype=doubled.dtype)

    def __init__(self, doubled):
        self.doubled = doubled

    def __tensor_flatten__(self):
        return ["doubled"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Halved(inner["doubled"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.detach.default:
            return cls(args[0].doubled)
        return op(*tree_map_only(cls, lambda x: x.doubled / 2, args), **kwargs or {})


class Scale(nn.Module):
    def forward(self, x):
        return x * self.gain


CAPTURES = {
    "module": lambda model: model,
    "traced": lambda model: torchscript.trace(model, X, check_trace=False),
    "scripted": torchscript.script,
    "exported": lambda model: torch.export.export(model, (X,)),
}
HOLDERS = {
    "parameter": lambda module, gain: module.register_parameter("gain", nn.Parameter(gain, requires_grad=False)),
    "buffer": lambda module, gain: module.register_buffer("gain", gain),
    "constant": lambda module, gain: setattr(module, "gain", gain),
}
# PyTorch cannot export such a constant.
CASES = [case for case in itertools.product(CAPTURES, HOLDERS) if case != ("exported", "constant")]


@pytest.mark.parametrize(("kind", "holder"), CASES)
def test_a_subclass_in_the_model_is_named(kind, holder):
    model = nn.Sequential(nn.Linear(4, 4), Scale()).eval()
    HOLDERS[holder](model[1], Halved(torch.ones(4)))
    name = r"shape \[4\] in .*Scale" if (kind, holder) == ("traced", "constant") else r"1\.gain"
    with pytest.raises(tracefold.Error, match=name + ".* subclass"):
        tracefold.optimize(CAPTURES[kind](model), X)


def test_a_subclass_in_an_example_is_named():
    with pytest.raises(tracefold.Error, match="in example 2 is of the subclass Halved"):
        tracefold.optimize(torchscript.script(nn.Linear(4, 4).eval()), [X, Halved(X)])


def test_a_subclass_with_ordinary_ops_works(agree):
    class Tagged(nn.Parameter):
        pass

    model = nn.Linear(4, 4).eval()
    model.weight = Tagged(torch.randn(4, 4))
    agree(tracefold.optimize(model, X)(X), model(X))
