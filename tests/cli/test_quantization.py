import json
import re

import pytest
import torch
import torchscript
from torch import nn
from torch.ao import quantization

INT8 = ("--precision", "int8")


def sqnr(actual, expected):
    return 20 * torch.log10(expected.norm() / (actual - expected).norm())


@pytest.fixture
def examples(tmp_path):
    torch.manual_seed(1)
    torch.save([(torch.randn(2, 4, 8, 8),) for _ in range(9)], tmp_path / "examples.pt")
    return "--examples", "examples.pt"


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_int8_is_close_to_float_at_another_size(tracefold, model, network, examples, tmp_path, target):
    done = tracefold("optimize", model, "-o", "out.pt", "--target", target, *INT8, *examples)
    assert "calibrating: 9 of 9" in done.stderr
    x = torch.randn(3, 4, 11, 7)
    assert 25 < sqnr(torchscript.load(tmp_path / "out.pt")(x), network(x)) < 60
    tracefold("check", model, "out.pt", *examples)
    assert "signal-to-noise" in tracefold("check", model, "out.pt", *examples, "--min-sqnr", 70, status=1).stderr


def test_saved_ranges_give_the_same_module_without_examples(tracefold, model, examples, tmp_path):
    tracefold("optimize", model, "-o", "first.pt", *INT8, *examples, "--save-ranges", "ranges.json")
    tracefold("optimize", model, "-o", "second.pt", *INT8, "--ranges", "ranges.json")
    x = torch.randn(1, 4, 8, 8)
    assert torch.equal(torchscript.load(tmp_path / "first.pt")(x), torchscript.load(tmp_path / "second.pt")(x))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "int8 needs real examples"),
        ("--input 1x4x8x8", 2, "int8 needs real examples"),
        ("--examples nan.pt", 2, "example 2 holds NaN"),
        ("--examples one.pt --min-sqnr 20", 2, "at least two real examples"),
        ("--examples examples.pt --min-sqnr 90", 1, "the budget cannot be met"),
        ("--ranges other.json", 2, "the ranges have none for"),
        ("--ranges newer.json", 2, "newer.json: ranges of version 3 need a newer"),
        ("--ranges model.pt", 2, "model.pt: not a file of ranges"),
    ],
)
@pytest.mark.usefixtures("examples")
def test_int8_says_what_it_lacks(tracefold, model, tmp_path, arguments, status, message):
    x = torch.randn(1, 4, 8, 8)
    torch.save([(x,)], tmp_path / "one.pt")
    torch.save([(x,), (x.sqrt(),)], tmp_path / "nan.pt")
    (tmp_path / "other.json").write_text('{"version": 1, "ranges": {"other": [0, 1]}}')
    (tmp_path / "newer.json").write_text('{"version": 3}')
    assert message in tracefold("optimize", model, "-o", "out.pt", *INT8, *arguments.split(), status=status).stderr
    assert not (tmp_path / "out.pt").exists()


def test_a_budget_returns_the_harmful_layer_to_float(tracefold, examples, tmp_path):
    # One huge channel, which the last layer ignores, leaves no levels for the others.
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)).eval().requires_grad_(False)
    net[1].weight[0] *= 40
    (tmp_path / "uneven.json").write_text('{"disable": ["EqualizeChannels"]}')
    examples = (*examples, "--config", "uneven.json")
    net[2].weight[:, 0] = 0
    torchscript.trace(net, torch.randn(1, 4, 8, 8)).save(tmp_path / "model.pt")
    assert "warning" in tracefold("optimize", "model.pt", "-o", "out.pt", *INT8, *examples).stderr
    done = tracefold(
        "optimize", "model.pt", "-o", "out.pt", *INT8, *examples, "--min-sqnr", 30, "--report", "report.json"
    )
    assert "Left in float to meet the budget: 2." in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["float_layers"] == ["2"]
    x = torch.randn(2, 4, 8, 8)
    assert sqnr(torchscript.load(tmp_path / "out.pt")(x), net(x)) > 25


def test_bias_correction_removes_the_shift_that_rounded_weights_cause(tracefold, tmp_path):
    torch.manual_seed(0)
    net, x = nn.Linear(512, 64).eval(), torch.rand(256, 512) + 2
    torchscript.trace(net, x).save(tmp_path / "model.pt")
    torch.save(x[:128], tmp_path / "examples.pt")
    ratios = []
    for corrects in (False, True):
        config = {"precision": "int8", "passes": [{"name": "QuantizeInt8", "correct_bias": corrects}]}
        (tmp_path / "config.json").write_text(json.dumps(config))
        tracefold(
            "optimize",
            "model.pt",
            "-o",
            "out.pt",
            "--config",
            "config.json",
            "--examples",
            "examples.pt",
            "--target",
            "portable",
        )
        ratios.append(sqnr(torchscript.load(tmp_path / "out.pt")(x[128:]), net(x[128:])))
    assert ratios[1] > ratios[0] + 6


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(4, 6, 3, padding=1)

    def forward(self, x):
        return [self.head(nn.functional.avg_pool2d(x, 1, level + 1).tanh().exp() * 3**level) for level in range(5)]


def test_a_head_shared_by_five_levels_has_five_biases_and_one_weight(tracefold, examples, tmp_path):
    torchscript.trace(Pyramid().eval(), torch.randn(1, 4, 8, 8), strict=False).save(tmp_path / "model.pt")
    options = [*INT8, *examples, "--disable", "ForwardFoldScale"]
    tracefold("optimize", "model.pt", "-o", "out.pt", "--target", "portable", *options)
    stored = torchscript.load(tmp_path / "out.pt").state_dict()
    assert [name for name, x in stored.items() if x.dtype == torch.int8] == ["head_weight"]
    assert [name for name, x in stored.items() if x.dtype == torch.int32] == [
        f"head_bias_v{i}" for i in range(1, 6)
    ]
    assert len(set(re.findall(r"i8\[6, 4, 3, 3\]#\d+", tracefold("show", "model.pt", *options).stdout))) == 1


class Learnable(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.scale, self.zero_point = (
            nn.Parameter(torch.rand(channels) / 8),
            nn.Parameter(torch.rand(channels) * 99),
        )

    def forward(self, x):
        if len(self.scale) == 1:
            return torch._fake_quantize_learnable_per_tensor_affine(x, self.scale, self.zero_point, 0, 255)
        return torch._fake_quantize_learnable_per_channel_affine(x, self.scale, self.zero_point, 0, 0, 255)


PER_CHANNEL = {"observer": quantization.MovingAveragePerChannelMinMaxObserver, "qscheme": torch.per_channel_affine}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (quantization.FakeQuantize, {}),
        (quantization.FakeQuantize, PER_CHANNEL),
        (quantization.FusedMovingAvgObsFakeQuantize, {}),
        (quantization.FusedMovingAvgObsFakeQuantize, PER_CHANNEL),
        (Learnable, {"channels": 1}),
        (Learnable, {"channels": 3}),
    ],
)
def test_every_fake_quantize_imports_and_gives_the_same_bits(tracefold, tmp_path, kind, settings):
    x = torch.randn(3, 4, 5, 5)
    module = nn.Sequential(kind(**settings))
    module(x)
    module.eval().apply(quantization.disable_observer)
    torchscript.trace(module, x, check_trace=False).save(tmp_path / "model.pt")
    assert "= fake_quantize(" in tracefold("show", "model.pt").stdout
    tracefold("optimize", "model.pt", "-o", "out.pt")
    assert torch.equal(torchscript.load(tmp_path / "out.pt")(x * 2), module(x * 2))


def test_a_quantization_aware_model_needs_no_examples(tracefold, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 16)]
    net = quantization.fuse_modules_qat(nn.Sequential(quantization.QuantStub(), *layers), ["1", "2", "3"])
    net.qconfig = quantization.get_default_qat_qconfig("x86")
    net, x = quantization.prepare_qat(net), torch.randn(16, 4, 8, 8)
    net(x)
    torchscript.trace(net.eval().apply(quantization.disable_observer), x).save(tmp_path / "model.pt")
    tracefold("optimize", "model.pt", "-o", "out.pt", *INT8, "--report", "report.json")
    passes = {entry["name"]: entry for entry in json.loads((tmp_path / "report.json").read_text())["passes"]}
    assert passes["QuantizeInt8"]["rewrites"] == 2
    assert sqnr(torchscript.load(tmp_path / "out.pt")(x), net(x)) > 30
