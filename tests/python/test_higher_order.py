"""Mixtures of experts, scans and flexible attention, by each way in."""

import pytest
import torch
import torch.nn.functional as F
from formulas import Formula
from torch import nn
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tracefold
from tracefold._scan_trees import trees_in

pytestmark = [
    pytest.mark.filterwarnings("error::tracefold.OptimizationWarning", "ignore:flex_attention called without"),
    pytest.mark.usefixtures("no_grad"),
]
needs_grouped_mm = pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="this PyTorch has no grouped product")
needs_newer_export = pytest.mark.skipif(torch.__version__ < "2.9", reason="this PyTorch cannot export the op")


def compiled(model, _, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="tracefold", fullgraph=True, **options)


def exported(model, x):
    return tracefold.optimize(torch.export.export(model, (x,)), x)


def expect_agreement(fast, model, *inputs):
    for x in inputs:
        torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


def mixture(outputs):
    def route(m, x):
        experts, order = m.router(x).argmax(-1).sort()
        ends = torch.histc(experts.float(), 5, 0, 4).cumsum(0, dtype=torch.int32)
        return F.grouped_mm(x[order], m.experts.transpose(1, 2), offs=ends)[order.argsort()]

    return Formula(route, router=nn.Linear(64, 5), experts=torch.randn(5, outputs, 64) / 8)


@needs_grouped_mm
@pytest.mark.parametrize("outputs", [128, 36])
def test_experts_are_compiled_for_any_routing(outputs):
    model, x = mixture(outputs), torch.randn(40, 64)
    assert tracefold.explain(model, x)["coverage"]["compiled"] == 1
    for target in ("cpu", "portable"):
        expect_agreement(
            tracefold.optimize(model, x, target=target), model, x, torch.randn(1, 64), x[:1].repeat(900, 1)
        )


@needs_grouped_mm
@pytest.mark.parametrize(("settings", "error"), [({"weights": "int8"}, 0.02), ({"precision": "bf16"}, 0.01)])
def test_experts_take_fewer_bits(settings, error, tmp_path):
    model, x = mixture(512), torch.randn(40, 64)
    tracefold.save(tracefold.optimize(model, x, keep=["router"], **settings), tmp_path / "fast.pt")
    assert (tracefold.load(tmp_path / "fast.pt")(x) - model(x)).norm() < error * model(x).norm()
    assert ((tmp_path / "fast.pt").stat().st_size < model.experts.nbytes / 3) == ("weights" in settings)


def running(m, x):
    last, rows = scan(lambda state, row: (m.linear(state).tanh() + row, state.sin()), x[0].cos(), x)
    return last, m.linear(rows)


@pytest.mark.parametrize("way", [compiled, exported, tracefold.optimize])
def test_scan(way):
    model, x = Formula(running, linear=nn.Linear(8, 8)), torch.randn(6, 2, 8)
    lengths = [6] if way is exported else [6, 9]
    expect_agreement(way(model, x), model, *(torch.randn(length, 2, 8) for length in lengths))


def recurrence(m, x):
    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    return associative_scan(combine, (m.linear(x).sigmoid(), x), dim=1, combine_mode="generic")


@pytest.mark.parametrize("way", [compiled, pytest.param(exported, marks=needs_newer_export)])
def test_associative_scan(way):
    model, x = Formula(recurrence, linear=nn.Linear(8, 8)), torch.randn(2, 11, 8)
    expect_agreement(way(model, x), model, x)


@pytest.mark.parametrize("length", [2, 7, 12])
def test_the_tree_of_an_associative_scan_is_recognized(length):
    model, found = Formula(recurrence, linear=nn.Linear(8, 8)), []
    torch.compiler.reset()
    torch.compile(model, backend=lambda graph, _: found.extend(trees_in(graph.graph)) or graph)(
        torch.randn(2, length, 8)
    )
    assert [sorted(tree.leaves.values()) for tree in found] == [[0, 1]]


def test_an_associative_scan_of_any_length():
    model = Formula(recurrence, linear=nn.Linear(8, 8))
    expect_agreement(compiled(model, None), model, *(torch.randn(2, length, 8) for length in (5, 6, 13)))


def attending(score_mod=None, mask_mod=None):
    mask = mask_mod and create_block_mask(mask_mod, None, None, 24, 24, device="cpu")

    def attend(m, x):
        query, key, value = m.qkv(x).view(2, 24, 8, 16).transpose(1, 2).split([4, 2, 2], 1)
        changed = score_mod and (lambda *arguments: score_mod(m, *arguments))
        return flex_attention(query, key, value, changed, mask, enable_gqa=True)

    return Formula(attend, qkv=nn.Linear(16, 128), slopes=torch.rand(4), table=torch.randn(24, 3))


@pytest.mark.parametrize("way", [compiled, pytest.param(exported, marks=needs_newer_export), tracefold.optimize])
@pytest.mark.parametrize(
    ("score_mod", "mask_mod"),
    [
        (lambda m, score, _, head, i, j: 5 * (score / 5).tanh() - m.slopes[head] * (i - j).abs(), None),
        (None, lambda _, __, i, j: (j < i) & (i - j < 9)),
        (lambda _, score, *__: score * 2, lambda _, __, i, j: j < i),
    ],
)
def test_flex_attention(way, score_mod, mask_mod):
    model, x = attending(score_mod, mask_mod), torch.randn(2, 24, 16)
    expect_agreement(way(model, x), model, x)


@needs_newer_export
def test_a_function_of_scores_that_is_not_pointwise_is_not_broadcast():
    model = attending(lambda m, score, _, __, i, j: score + (m.table[i] * m.table[j]).sum())
    x = torch.randn(2, 24, 16)
    with pytest.raises(tracefold.Error, match="not pointwise"):
        exported(model, x)
