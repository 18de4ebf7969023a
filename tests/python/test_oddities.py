"""Inputs and modules that are unusual, but that servers meet."""

import pytest
import torch
import torchscript
from formulas import Model
from torch import nn

import tracefold

X = torch.randn(2, 4, 8, 8)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def test_inputs_of_any_layout(optimize, agree, network):
    fast = optimize(network, X)
    layouts = X.transpose(2, 3), X[..., ::2], X.to(memory_format=torch.channels_last), X[:1, :1].expand(3, 4, 8, 8)
    for x in (*layouts, X[:0], X.clone().requires_grad_()):
        agree(fast(x), network(x))


def test_a_frozen_module(optimize, agree, network):
    agree(optimize(torchscript.freeze(torchscript.trace(network, X)), X)(X[:1]), network(X[:1]))


class Scripted(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.stem, self.step, self.head = network

    def forward(self, x, repeats: int = 2, mask: torch.Tensor | None = None):
        x = self.stem(x)
        for _ in range(repeats):
            x = self.step(x)
        if mask is not None:
            x = self.head(x * mask)
        return x

    @torchscript.export
    def embed(self, x):
        return self.stem(x).mean((2, 3))


def test_branches_loops_keywords_defaults_and_methods(optimize, agree, network):
    model = Scripted(network).eval()
    fast = optimize(torchscript.script(model), X)
    for keywords in ({}, {"repeats": 0}, {"mask": X > 0, "repeats": 3}):
        agree(fast(x=X, **keywords), model(X, **keywords))
    agree(fast.embed(X), model.embed(X))


def test_the_straight_parts_of_a_scripted_module_are_optimized(network):
    report = tracefold.explain(torchscript.script(Scripted(network).eval()), X)
    (fold,) = (entry for entry in report["passes"] if entry["name"] == "FuseConvBn")
    assert {place["origin"] for place in fold["rewritten"]} == {"stem.bn1", "step.bn1", "head.bn1"}


@torch.library.custom_op("oddities::shift", mutates_args=["x"])
def shift(x: torch.Tensor) -> None:
    x.add_(1)


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x):
        y = self.conv(x)
        before = y * 2
        torch.ops.oddities.shift(y)
        return before, y * 2, self.norm(y)


@pytest.mark.parametrize(
    "capture", [torchscript.script, lambda model: torch.export.export(model, (X,))], ids=["scripted", "exported"]
)
def test_a_custom_op_that_writes(optimize, agree, capture):
    model = Shifted().eval()
    agree(optimize(capture(model), X)(X), model(X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(optimize, network, dtype):
    network.to(dtype)
    fast = optimize(network, X.to(dtype))
    x = torch.randn(3, 4, 5, 7, dtype=dtype)
    actual, expected = fast(x), network(x)
    assert actual.dtype == dtype
    assert (actual - expected).abs().max() <= 16 * torch.finfo(dtype).eps * expected.abs().max()


class Casting(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(8, 8)

    def forward(self, x):
        return self.function(self, x)


CASTS = {
    "after a layer": lambda m, x: m.linear(x).relu().transpose(0, 1).float() + 1,
    "like the input": lambda m, x: m.linear(x).type_as(x) + 1,
    "without a layer": lambda m, x: (x @ x).float() + 1,
}


@pytest.mark.parametrize("name", CASTS)
def test_a_cast_to_float_holds_under_the_callers_autocast(optimize, name):
    fast = optimize(Casting(CASTS[name]).eval(), X)
    with torch.autocast("cpu"), torch.jit.optimized_execution(False):
        assert fast(X).dtype == torch.float32


@pytest.mark.parametrize(("target", "casts"), [("cpu", 0), ("portable", 1)])
def test_a_cast_that_autocast_cannot_reach_is_dropped(target, casts):
    model = Casting(lambda m, x: m.linear(x.tanh().float()).float().tanh().float()).eval()
    assert tracefold.explain(model, X, target=target)["ops_after"].get("cast", 0) == casts


def test_bfloat16_ends_no_further_from_float32(optimize, network):
    model, x = network.bfloat16(), X.bfloat16()
    actual, own = optimize(model, x)(x), model(x)
    exact = model.float()(x.float())
    assert (actual - exact).norm() <= 1.13 * (own - exact).norm()


def test_a_module_that_pytorch_quantized_statically(optimize):
    ao = torch.ao.quantization
    model = nn.Sequential(
        ao.QuantStub(), nn.Conv2d(4, 8, 3), nn.ReLU(), ao.DeQuantStub(), nn.Conv2d(8, 2, 1)
    ).eval()
    model.qconfig, model[4].qconfig = ao.get_default_qconfig(), None
    observed = ao.prepare(model)
    observed(X)
    quantized = ao.convert(observed)
    torch.testing.assert_close(optimize(quantized, X)(X[:1]), quantized(X[:1]))


def test_a_module_that_pytorch_quantized_dynamically(optimize):
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval())
    torch.testing.assert_close(optimize(quantized, X)(X[:1]), quantized(X[:1]))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(32, 3)
        self.lstm = nn.LSTM(8, 16, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        states, (hidden, _) = self.lstm(self.embedding(tokens))
        return self.head(states), hidden


@pytest.mark.parametrize("capture", [lambda model: model, torchscript.script], ids=["traced", "scripted"])
def test_an_lstm(optimize, agree, capture):
    model, tokens = Tagger().eval(), torch.randint(20, (3, 11))
    agree(optimize(capture(model), tokens[:2, :5])(tokens), model(tokens))


@pytest.mark.parametrize("device", ["meta", CUDA])
def test_a_module_on_another_device_stays_there_as_a_portable_one(network, device):
    traced = torchscript.trace(network, X).to(device)
    has_values = device != "meta"
    fast = tracefold.optimize(traced, X.to(device), verify=has_values, passes=["default"] if has_values else [])
    assert "tracefold::run" not in str(fast.graph)
    assert {tensor.device.type for tensor in (*fast.buffers(), fast(X.to(device)))} == {device}
    if has_values:
        torch.testing.assert_close(fast(X.to(device)), traced(X.to(device)), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_tensors_of_pythons_data_are_told_apart_by_their_values(device):
    def scaled(_, x):
        return x * torch.tensor([3.0], device=device) + torch.tensor([1.0 if len(x) > 1 else 2.0], device=device)

    examples = [X.to(device), X[:1].to(device), X.repeat(2, 1, 1, 1).to(device)]
    fast = tracefold.optimize(Model(scaled), examples, verify=False, passes=[])
    for x in examples:
        torch.testing.assert_close(fast(x), scaled(None, x))


class Then(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function
        self.eval()

    def forward(self, x):
        return self.function(self.layer(x).relu())


@pytest.mark.parametrize("channels", [1, 4])
def test_pixel_shuffle_of_a_volume(agree, channels):
    model, x = Then(nn.Conv3d(4, channels, 1), nn.PixelShuffle(2)), torch.randn(2, 4, 4, 3, 5)
    agree(tracefold.optimize(model, x)(x), model(x))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_an_output_that_was_a_copy_of_another_stays_one(rank):
    layer, x = getattr(nn, f"Conv{rank}d")(4, 4, 1), torch.randn(2, 4, *[5] * rank)
    first, second = tracefold.optimize(Then(layer, lambda y: (y, y.movedim(1, -1).flatten(1))), x)(x)
    assert first.untyped_storage().data_ptr() != second.untyped_storage().data_ptr()


@pytest.mark.parametrize("index", [-1, 9])
def test_an_index_beyond_a_table_raises_and_the_module_goes_on(index):
    model, ids = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)).eval(), torch.tensor([[1, 8]])
    fast = tracefold.optimize(model, ids)
    with pytest.raises(RuntimeError, match="out of range"):
        fast(torch.tensor([[1, index]]))
    torch.testing.assert_close(fast(ids), model(ids))
