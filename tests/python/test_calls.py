"""Calls of an OptimizedModule do what those of any ScriptModule do, whether or not they take the quick way."""

import pytest
import torch
import torchscript
from torch import nn
from torch.overrides import TorchFunctionMode

import tracefold
from tracefold import _native

X = torch.linspace(-1, 1, 12).reshape(3, 4)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x, scale: float = 2.0):
        return self.layer(x) * scale, [x + 1]


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(4, 2), nn.Tanh()).eval()


@pytest.fixture
def fast(model):
    module = tracefold.optimize(model, X)
    module(X)
    return module


def test_plain_tensors_take_the_quick_way(model, fast, agree):
    agree(_native.quick_call(fast.forward, (X,)), model(X))
    agree(fast(X), model(X))


def test_other_arguments_are_left_to_pytorch(agree):
    model = Scaled().eval()
    fast = tracefold.optimize(torchscript.script(model), X)
    for args in [(X,), (X, 3.0), (X, torch.tensor(3.0))]:
        assert _native.quick_call(fast.forward, args) is NotImplemented
        agree(fast(*args), model(*args))
    agree(fast(x=X, scale=4.0), model(X, 4.0))


@pytest.mark.parametrize("args", [(), (X, X), (None,), (X.double(),), (X.T,)])
def test_errors_are_those_of_forward(fast, args):
    with pytest.raises((RuntimeError, torch.jit.Error)) as expected:
        fast.forward(*args)
    with pytest.raises(expected.type) as raised:
        fast(*args)
    assert str(raised.value) == str(expected.value)


def test_global_hooks_run(model, fast, agree):
    expected = model(X) + 1
    with nn.modules.module.register_module_forward_hook(lambda module, args, result: result + 1):
        agree(fast(X), expected)


def test_the_modules_own_hooks_run(model, fast, agree):
    nn.Module.register_forward_pre_hook(fast, lambda module, args: -args[0])
    agree(fast(X), model(-X))


def test_a_replaced_forward_runs(fast, agree):
    fast.forward = lambda x: x * 2
    agree(fast(X), X * 2)


def test_a_mode_sees_the_call(fast):
    seen = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with Watching():
        fast.forward(X)
        of_forward = len(seen)
        assert _native.quick_call(fast.forward, (X,)) is NotImplemented
        fast(X)
    assert len(seen) == 2 * of_forward


def test_a_trace_records_the_call(model, fast, agree):
    traced = torchscript.trace(nn.Sequential(fast, nn.ReLU()), X)
    agree(traced(-X), model(-X).relu())


def test_a_compiled_function_may_call_it(model, fast, agree):
    agree(torch.compile(lambda x: fast(x + 1) * 2, backend="eager")(X), model(X + 1) * 2)
