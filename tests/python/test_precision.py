"""tf32 and bf16, as users see them. tests/runtime has their kernels."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")
LEAST_DECIBELS = {"tf32": 62, "bf16": 42}


def sqnr(actual, expected):
    return float(20 * torch.log10(expected.norm() / (actual - expected).norm()))


def mlp():
    return nn.Sequential(nn.Linear(300, 512), nn.GELU(), nn.Linear(512, 200), nn.GELU(), nn.Linear(200, 90)).eval()


def marked(report):
    return [
        place["origin"]
        for run in report["passes"]
        if run["name"] == "ReducePrecision"
        for place in run["rewritten"]
    ]


@pytest.mark.parametrize("precision", LEAST_DECIBELS)
def test_the_floor_holds_after_saving_and_under_compile(precision, tmp_path):
    model, x = mlp(), torch.randn(70, 300)
    tracefold.save(tracefold.optimize(model, x, precision=precision), tmp_path / "fast.pt")
    compiled = torch.compile(model, backend="tracefold", options={"precision": precision})
    for fast in (tracefold.load(tmp_path / "fast.pt"), compiled):
        assert sqnr(fast(x), model(x)) > LEAST_DECIBELS[precision]


def test_a_row_has_the_same_answer_in_any_batch():
    model, x = mlp(), torch.randn(70, 300)
    fast = tracefold.optimize(model, x, precision="bf16")
    assert torch.equal(fast(x[3:4]), fast(x)[3:4])


def test_verification_judges_the_least_accurate_arithmetic():
    model, x = mlp(), torch.randn(70, 300)
    with pytest.raises(tracefold.VerificationError, match="budget cannot be met"):
        tracefold.optimize(model, x, precision="bf16", min_sqnr=62)
    assert sqnr(tracefold.optimize(model, x, precision="tf32", min_sqnr=62)(x), model(x)) > 62


def test_a_budget_returns_the_harmful_layer_to_float32():
    model, x = mlp(), torch.randn(70, 300) + 100
    model[0].weight -= model[0].weight.mean(1, keepdim=True)
    report = tracefold.explain(model, x, precision="bf16", min_sqnr=40)
    assert report["float_layers"] == ["0"]
    assert marked(report) == ["2", "4"]


def test_keep_leaves_a_layer_in_float32():
    assert marked(tracefold.explain(mlp(), torch.randn(2, 300), precision="tf32", keep=["2"])) == ["0", "4"]


def test_the_noise_hides_no_wrong_rewrite():
    wrong = {
        "name": "Wrong",
        "pattern": "graph(%x: f32[...]) { return gelu(%x) }",
        "replacement": "graph(%x) { return mul(gelu(%x, tanh=true), 1.01) }",
    }
    with pytest.raises(tracefold.VerificationError, match="first rewrite to break it"):
        tracefold.optimize(mlp(), torch.randn(70, 300), precision="bf16", passes=["default", wrong])


REPORT = """
import torch, tracefold
layers = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Tanh(), torch.nn.Linear(300, 100)).eval()
layers[2].weight.data[:, ::2] *= torch.arange(100)[:, None] % 2
report = tracefold.explain(layers, torch.randn(9, 300), precision="tf32")
assert report["coverage"]["arithmetic"] == {"scaled int16": 0.75, "float32": 0.25}, report["coverage"]
((origin, _, reason),) = (path.values() for path in report["slow_paths"])
assert origin == "2" and "many are zero" in reason
"""


TAPS = """
import torch, tracefold
model = torch.nn.Sequential(torch.nn.ZeroPad2d((0, 8, 0, 8)), torch.nn.Conv2d(4, 40, 3, dilation=4)).eval()
fast = tracefold.optimize(model, torch.randn(2, 4, 30, 30), precision="tf32")
for size in ((2, 2), (2, 20), (20, 2), (6, 6), (6, 3)):
    x = torch.randn(2, 4, *size)
    torch.testing.assert_close(fast(x), model(x), atol=2e-3, rtol=0)
"""


def run_in_scaled_int16(program):
    if os.uname().machine != "x86_64":
        pytest.skip("scaled int16 is for x86")
    subprocess.run(
        [sys.executable, "-c", program], env={**os.environ, "TRACEFOLD_KERNEL": "scaled_pairs"}, check=True
    )


def test_the_report_names_the_arithmetic_and_the_layers_that_lack_it():
    run_in_scaled_int16(REPORT)


def test_images_that_meet_other_taps_get_other_rounded_weights():
    run_in_scaled_int16(TAPS)
