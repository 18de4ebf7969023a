"""Weights in fewer bits, and models that arrive in 16 bits or quantized."""

import copy
import subprocess
import warnings

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchscript
from formulas import Formula
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")
OPS = torch.ops.quantized_decomposed
LEAST_DECIBELS = {"bf16": 45, "int8": 38, "int4": 16}


def sqnr(actual, expected):
    return float(20 * torch.log10(expected.double().norm() / (actual.double() - expected.double()).norm()))


def quietly(function, *arguments, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tracefold.OptimizationWarning)
        return function(*arguments, **settings)


def rewritten_by(name, report):
    return [place["origin"] for run in report["passes"] if run["name"] == name for place in run["rewritten"]]


class Net(nn.Module):
    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            (self.add_module if isinstance(part, nn.Module) else self.register_buffer)(name, part)
        self.eval()

    def forward(self, x):
        return self.body(self, x)


class Decoder(nn.Module):
    """One layer of a language model, with a tied table and a cache that is written in place."""

    def __init__(self, width=64, vocabulary=512):
        super().__init__()
        self.table, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.table.weight = self.head.weight
        self.qkv, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)
        self.norm.weight.uniform_(0.5, 2)
        self.register_buffer("keys", torch.zeros(1, 32, width))
        self.register_buffer("values", torch.zeros(1, 32, width))
        self.eval()

    def forward(self, ids, positions):
        x = self.table(ids)
        query, key, value = self.qkv(x * 8).chunk(3, -1)
        self.keys.index_copy_(1, positions, key)
        self.values.index_copy_(1, positions, value)
        mask = torch.arange(32) <= positions[:, None]
        return self.head(
            self.norm(x + nn.functional.scaled_dot_product_attention(query, self.keys, self.values, mask))
        )


def prompt(length):
    return torch.randint(512, (1, length)), torch.arange(length)


def float_bytes(model):
    return sum(4 * parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(("weights", "share"), [("bf16", 0.5), ("int8", 0.266), ("int4", 0.157)])
def test_a_tied_table_is_stored_once(tmp_path, weights, share):
    model = Decoder(width=128, vocabulary=4096)
    tracefold.save(quietly(tracefold.optimize, model, prompt(4), weights=weights), tmp_path / "once.pt")
    tracefold.save(tracefold.load(tmp_path / "once.pt"), tmp_path / "twice.pt")
    fast, call = tracefold.load(tmp_path / "twice.pt"), prompt(9)
    assert sqnr(fast(*call), model(*call)) > LEAST_DECIBELS[weights]
    assert (tmp_path / "twice.pt").stat().st_size < share * float_bytes(model) + 60_000
    assert 0 < tracefold.counters(fast)["weight_bytes"] <= share * float_bytes(model)


@pytest.mark.parametrize("weights", LEAST_DECIBELS)
def test_the_portable_target_simulates_the_weights(weights):
    model, call = Decoder(), prompt(5)
    cpu, portable = (
        quietly(tracefold.optimize, model, call, weights=weights, target=t) for t in ("cpu", "portable")
    )
    assert sqnr(cpu(*call), portable(*call)) > 75 > sqnr(portable(*call), model(*call))


def test_odd_calls_of_compressed_weights():
    model = nn.Sequential(nn.Embedding(9, 40), nn.Linear(40, 3)).eval()
    fast = tracefold.optimize(model, torch.tensor([1, 2]), weights="int8")
    assert fast(torch.zeros(0, dtype=torch.long)).shape == (0, 3)
    for index in (9, -1):
        with pytest.raises((IndexError, RuntimeError), match="out of range"):
            fast(torch.tensor([0, index]))
    layer = tracefold.optimize(model[1], torch.randn(2, 40), weights="int8")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(torch.randn(2, 41))
    assert tracefold.counters(fast)["fallbacks"] == tracefold.counters(layer)["fallbacks"] == 0


def test_a_small_last_layer_keeps_8_bits():
    model, x = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 64)).eval(), torch.randn(4, 256)
    passes = ["default", {"name": "CompressWeights", "head_share": 0}]
    spared, plain = (quietly(tracefold.optimize, model, x, weights="int4", passes=p) for p in (["default"], passes))
    assert sqnr(spared(x), model(x)) > sqnr(plain(x), model(x)) + 1.5


def test_keep_and_a_budget_leave_layers_in_float():
    model, x = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(20))).eval(), torch.randn(8, 64)
    for layer in model:
        layer.weight.copy_(torch.eye(64) * 15 / 16)  # Four bits hold it exactly.
    model[13].weight.normal_()
    assert rewritten_by("CompressWeights", tracefold.explain(model[:2].eval(), x, weights="int4", keep=["0"])) == [
        "1"
    ]
    assert tracefold.explain(model, x, weights="int4", min_sqnr=27)["float_layers"] == ["13"]
    with pytest.raises(tracefold.Error, match="needs real examples"):
        tracefold.optimize(torchscript.script(model), weights="int4", min_sqnr=27)


def test_tokens_that_change_are_a_warning_and_a_budget():
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 50)).eval(), torch.randn(2, 40, 64)
    model[1].weight.add_(30 * torch.randn(64))  # All scores move together, which hides the noise in the ratio.
    with pytest.warns(tracefold.OptimizationWarning, match="output agrees in"):
        tracefold.optimize(model, x, weights="int8")
    assert tracefold.explain(model, x, weights="int8", min_agreement=0.9)["float_layers"] == ["1"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("exported", [False, True])
def test_a_decoder_in_16_bits(dtype, exported):
    model, call = Decoder().to(dtype), prompt(6)
    exact = copy.deepcopy(model).double()(*call)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tracefold.OptimizationWarning)
        fast = tracefold.optimize(torch.export.export(model, call) if exported else model, call)
    assert fast(*call).dtype == dtype
    assert sqnr(fast(*call), exact) > sqnr(model(*call), exact)
    assert 0.45 < tracefold.counters(fast)["weight_bytes"] / float_bytes(model) <= 0.5


def test_16_bits_do_not_excuse_a_wrong_rewrite():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).eval().bfloat16(), torch.randn(9, 8).bfloat16()
    rule = {
        "name": "Wrong",
        "pattern": "graph(%x: f32[...]) { return tanh(%x) }",
        "replacement": "graph(%x) { return clamp(%x, min=-1.0, max=1.0) }",
    }
    with pytest.warns(tracefold.OptimizationWarning) as told:
        fast = tracefold.optimize(model, x, passes=["default", rule])
    assert any("stays in 16 bits" in str(warning.message) for warning in told)
    assert torch.equal(fast(x), model(x))


def round_trip(x, scale, zero_point, dtype=torch.int8):
    grid = (scale, zero_point, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)
    return OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *grid), *grid)


def dynamic_round_trip(x, choose, dtype):
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    grid = (*choose.tensor(x, *limits, 2**-12, dtype), *limits, dtype)
    return OPS.dequantize_per_tensor.tensor(OPS.quantize_per_tensor.tensor(x, *grid), *grid)


def round_trip_by_channel(m, x):
    grid = (m.scales, m.zeros, 1, -100, 100, torch.int8)
    return OPS.dequantize_per_channel(OPS.quantize_per_channel(x, *grid), *grid)


QUANTIZED_OPS = {
    "static": lambda m, x: round_trip(x, 0.03, 7, torch.uint8),
    "16 bits": lambda m, x: round_trip(x.bfloat16(), 0.001, -5, torch.int16),
    "by channel": round_trip_by_channel,
    "dynamic": lambda m, x: dynamic_round_trip(x, OPS.choose_qparams, torch.int8),
    "symmetric": lambda m, x: dynamic_round_trip(x, OPS.choose_qparams_symmetric, torch.uint8),
}


@pytest.mark.parametrize("name", QUANTIZED_OPS)
def test_quantized_ops_are_read_bit_for_bit(tmp_path, name):
    model = Net(QUANTIZED_OPS[name], scales=torch.rand(3).double() / 20, zeros=torch.tensor([0, 5, -9]))
    x = torch.randn(50, 3, 200)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    assert torch.equal(tracefold.load(tmp_path / "model.pt2")(x), model(x))


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_quantized_export_runs_on_bytes(build, tmp_path, decomposed):
    def body(m, x):
        filters = OPS.dequantize_per_channel(m.filters, m.scales, m.zeros, 0, -127, 127, torch.int8)
        x = round_trip(nn.functional.conv2d(round_trip(x, 0.03, 0), filters, m.bias).relu(), 0.01, -128)
        matrix = OPS.dequantize_per_tensor(m.matrix, 0.002, 0, -127, 127, torch.int8)
        return nn.functional.linear(round_trip(x.flatten(1), 0.01, -128), matrix, m.bias)

    filters, matrix = (torch.randint(-63, 64, shape, dtype=torch.int8) for shape in [(16, 8, 3, 3), (16, 256)])
    parts = {"scales": torch.rand(16) / 500, "zeros": torch.zeros(16).long(), "bias": torch.randn(16) / 9}
    model, x = Net(body, filters=filters, matrix=matrix, **parts), torch.randn(2, 8, 6, 6)
    program = torch.export.export(model, (x,))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    command = [build / "bin/tracefold", "bench", tmp_path / "model.pt2", "--profile", "--seconds", "0.01"]
    profile = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "int8 conv 3x3" in profile
    assert "int8 gemm" in profile
    assert sqnr(tracefold.optimize(program, x)(x), model(x)) > 40


class Int8Tensor(torch.Tensor):
    """It has the name and the attributes of torchao's class."""

    __module__ = "torchao.quantization"

    def __new__(cls, qdata, scale):
        return cls._make_wrapper_subclass(cls, qdata.shape, dtype=scale.dtype)

    def __init__(self, qdata, scale):
        self.qdata, self.scale, self.zero_point, self.block_size = qdata, scale, None, [1, qdata.size(1)]

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        assert op is torch.ops.aten.detach.default
        return cls(args[0].qdata, args[0].scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_that_torchao_quantized(dtype):
    integers, scale = torch.randint(-128, 128, (64, 128), dtype=torch.int8), torch.rand(64, 1).to(dtype) / 99
    model, x = nn.Sequential(nn.Linear(128, 64)).eval().to(dtype), torch.randn(3, 128).to(dtype)
    model[0].weight = nn.Parameter(Int8Tensor(integers, scale), requires_grad=False)
    fast = tracefold.optimize(model, x)
    assert sqnr(fast(x), x.double() @ (integers * scale.double()).T + model[0].bias) > 50
    assert integers.numel() <= tracefold.counters(fast)["weight_bytes"] < 1.1 * integers.numel()
    assert isinstance(model[0].weight, Int8Tensor)


def test_the_static_grid_of_torchao_clips():
    integers, scale = torch.randint(-64, 64, (16, 32), dtype=torch.int8), torch.rand(16, 1) / 99
    model, x = nn.Sequential(nn.Linear(32, 16)).eval(), 4 * torch.randn(9, 32)
    model[0].weight = nn.Parameter(Int8Tensor(integers, scale), requires_grad=False)
    vars(model[0].weight).update(
        act_quant_kwargs=(), act_quant_scale=torch.tensor([[0.01]]), act_quant_zero_point=None
    )
    expected = x.clamp(-1.28, 1.27) @ (integers * scale).T + model[0].bias
    assert sqnr(tracefold.optimize(model, x)(x), expected) > 35


def test_inputs_that_are_quantized_by_their_own_range():
    def dynamic(m, x):
        for _ in range(3):
            grid = (*OPS.choose_qparams.tensor(x, 0, 255, 1e-4, torch.uint8), 0, 255, torch.uint8)
            x = OPS.dequantize_per_tensor.tensor(OPS.quantize_per_tensor.tensor(x, *grid), *grid)
            x = nn.functional.linear(x, OPS.dequantize_per_tensor(m.weight, 0.002, 0, -127, 127, torch.int8)).relu()
        return x

    model, x = Formula(dynamic, weight=torch.randint(-127, 128, (128, 128), dtype=torch.int8)), torch.randn(64, 128)
    assert sqnr(tracefold.optimize(torch.export.export(model, (x,)))(x), model(x)) > 35
