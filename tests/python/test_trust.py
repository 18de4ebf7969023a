"""Models whose answers depend on more than most do: checks, data, exact zeros, layouts and tiny numbers."""

import warnings

import pytest
import torch
import torch.nn.functional as F
import torchscript
from formulas import Formula
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.mark.parametrize(
    "pieces",
    [
        lambda x: sum(x.unbind(1)),
        lambda x: x.split(3, 1)[-1],
        lambda x: x.split(6, 1)[0],
        lambda x: x.split([2, 4], 1)[1],
    ],
)
def test_a_trace_over_pieces_still_refuses_another_length(optimize, agree, pieces):
    model, x = Formula(lambda m, x: m.head(pieces(x)), head=nn.Linear(5, 2)), torch.randn(2, 6, 5)
    fast = optimize(torchscript.trace(model, x), x)
    agree(fast(x[:1]), model(x[:1]))
    with pytest.raises(RuntimeError):
        fast(torch.randn(2, 9, 5))


@pytest.mark.parametrize(
    "window",
    [lambda y, at: y.narrow(0, at, 3), lambda y, at: y[:at], lambda y, at: y.roll(1, 0).repeat_interleave(at, 0)],
)
def test_a_place_that_is_data_is_read_at_each_call(optimize, agree, window):
    model, x = (
        Formula(lambda m, x, at: m.b(window(m.a(x), at)), a=nn.Linear(3, 3), b=nn.Linear(3, 2)),
        torch.randn(9, 3),
    )
    fast = optimize(torchscript.trace(model, (x, torch.tensor(1))), (x, torch.tensor(1)))
    for at in (1, 4, 4, 2):
        agree(fast(x, torch.tensor(at)), model(x, torch.tensor(at)))


def test_attention_with_dropout_draws_as_the_original_does(optimize, agree):
    def twice(m, x):
        y = m.project(x)
        return torch.stack([F.scaled_dot_product_attention(y, y, y, dropout_p=0.4) for _ in range(2)])

    model, x = Formula(twice, project=nn.Linear(8, 8)), torch.randn(1, 2, 5, 8)
    fast = optimize(torchscript.trace(model, x, check_trace=False), x)
    results = []
    for module in (fast, model):
        torch.manual_seed(2)
        results.append(module(x))
    agree(*results)


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "whole",
    [
        lambda y: y.long(),
        lambda y: y.sum(1, dtype=torch.int32),
        lambda y: y.new_zeros(y.shape, dtype=torch.long).copy_(y),
    ],
)
def test_a_quotient_that_becomes_an_integer_keeps_its_bits(optimize, whole, decomposed):
    model, x = Formula(lambda m, x: whole(x / 47)), 47 * torch.arange(200.0).view(-1, 1)
    program = torch.export.export(model, (x + 0.5,))
    assert torch.equal(optimize(program.run_decompositions() if decomposed else program)(x), model(x))


def island(channels):
    mask = torch.zeros(1, channels, 40, 40)
    mask[..., 3:14, 6:21] = 1
    return mask


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x, mask: F.conv2d(mask, m.box, padding=1),
        lambda m, x, mask: m.first(x * mask) == 0,
        lambda m, x, mask: m.second(m.first(x * mask).relu()).sign(),
        lambda m, x, mask: m.first(x * mask) / (F.conv2d(mask, m.box, padding=1) + 1e-9),
        lambda m, x, mask: m.first(x * mask) * (F.conv2d(mask, m.box, padding=1) + 1e-9).reciprocal(),
    ],
)
def test_zeros_stay_exact_where_that_can_be_seen(use):
    layers = {name: nn.Conv2d(32, 32, 3, padding=1, bias=False) for name in ("first", "second")}
    model, x = Formula(use, box=torch.ones(32, 32, 3, 3), **layers), torch.randn(1, 32, 40, 40)
    example = (x, torch.ones_like(x))
    got, wanted = tracefold.optimize(model, example)(x, island(32)), model(x, island(32))
    assert torch.equal(got[..., 16:, :], wanted[..., 16:, :])
    assert torch.equal(got[..., 23:], wanted[..., 23:])
    assert "Winograd" in tracefold.explain(model, example)["slow_paths"][0]["reason"]


def test_an_ordinary_classifier_has_no_slow_path():
    layers = nn.Sequential(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4))
    model = Formula(lambda m, x: m.layers(x).sigmoid() > 0.5, layers=layers)
    assert tracefold.explain(model, torch.randn(1, 32, 20, 20))["slow_paths"] == []


def trunk(**keywords):
    return nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, **keywords), nn.ReLU(), nn.Conv2d(32, 8, 1))


SEE_TIES = {
    "a pool's indices": lambda h: F.max_pool2d(h, 2, return_indices=True)[1],
    "peaks": lambda h: h >= F.max_pool2d(h, 3, 1, 1),
    "a gap to the peak": lambda h: (F.max_pool2d(h, 3, 1, 1) - h).sign(),
    "the best place": lambda h: h[..., 2:20, 2:-2].flatten(2).argmax(-1),
    "a stable order": lambda h: h[..., 5, :].sort(stable=True).indices,
    "slopes": lambda h: h.diff() > 0,
    "directions": lambda h: torch.atan2(h[..., 1:, 1:] - h[..., :-1, 1:], h[..., 1:, 1:] - h[..., 1:, :-1]),
}


@pytest.mark.parametrize("name", SEE_TIES)
def test_ties_in_a_flat_region_survive(name):
    model, x = Formula(lambda m, x: SEE_TIES[name](m.trunk(x)), trunk=trunk()), torch.rand(1, 32, 40, 40)
    fast = tracefold.optimize(model, x, verify=False)
    x[..., :24, :] = 0.3
    flat = (..., slice(2, 9), slice(2, -2)) if model(x).dim() == 4 else ...
    assert torch.equal(fast(x)[flat], model(x)[flat])
    assert "two pixels are equal" in tracefold.explain(model, x)["slow_paths"][0]["reason"]


@pytest.mark.parametrize(
    "use",
    [
        lambda h: F.interpolate(h, scale_factor=2, mode="bilinear").softmax(1).argmax(1),
        lambda h: h.mean((2, 3)).topk(3),
        lambda h: h.flatten(2).topk(3).values,
        lambda h: h.sigmoid() > 0.5,
        lambda h: F.normalize(h - h.mean(1, keepdim=True) + 1, eps=1e-3),
    ],
)
def test_what_cannot_see_ties_keeps_winograd(use):
    model = Formula(lambda m, x: use(m.trunk(x)), trunk=trunk())
    assert tracefold.explain(model, torch.rand(1, 32, 40, 40))["slow_paths"] == []


@pytest.mark.parametrize("fill", [-9999, 65504, 1e20, torch.inf])
@pytest.mark.parametrize(
    ("layer", "sizes"),
    [
        (nn.Conv2d(32, 70, 3, padding=1), (41, 39)),
        (nn.Conv2d(32, 32, 5, padding=2), (40, 40)),
        (nn.Conv2d(64, 64, 3, padding=2, dilation=2, groups=2), (40, 40)),
        (nn.Conv2d(128, 64, 3, stride=2), (48, 48)),
        (nn.Conv1d(64, 64, 7, padding=3), (300,)),
        (nn.Conv3d(32, 32, 3, padding=1), (3, 24, 24)),
    ],
)
def test_a_pixel_without_data_stays_in_its_receptive_field(agree, layer, sizes, fill):
    x = torch.rand(2, layer.in_channels, *sizes)
    fast, expected = tracefold.optimize(layer.eval(), x), layer(x)
    x[1, 3, ..., 13:18] = fill
    untouched = layer(x) == expected
    assert untouched[1].any()
    agree(fast(x)[untouched], expected[untouched])


CENTRE = torch.tensor([52.52, 13.405, 200.7])


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.layer((x - CENTRE) / 1e-3),
        lambda m, x: m.layer(x - CENTRE) * 1e3,
        lambda m, x: m.layer((CENTRE - x) * 1e3 + 0.5),
        lambda m, x: F.layer_norm(F.linear(x - CENTRE, m.layer.weight), [5]),
    ],
)
def test_small_differences_from_a_centre_are_kept(optimize, agree, function):
    model, x = Formula(function, layer=nn.Linear(3, 5)), CENTRE + 1e-3 * torch.randn(40, 3)
    agree(optimize(model, torch.randn(2, 3))(x), model(x))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("scale", [1.1, 2.1])
def test_a_nearest_resize_picks_the_pixels_that_the_original_does(optimize, agree, mode, layout, scale):
    layers = nn.Sequential(
        nn.Conv2d(4, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.Upsample(scale_factor=scale, mode=mode)
    )
    fast = optimize(layers.eval(), torch.randn(1, 4, 12, 12))
    x = torch.randn(1, 4, 4, 150).contiguous(memory_format=layout)
    agree(fast(x), layers(x))


@pytest.mark.parametrize(
    "function",
    [lambda y: y.softmax(-1), torch.sigmoid, lambda y: -F.mish(-y.abs() - 1), lambda y: -F.silu(-y.abs() - 0.01)],
)
def test_tiny_results_do_not_underflow_early(function):
    model = Formula(lambda m, x: function(m.scale(x)), scale=nn.Linear(2, 2, bias=False))
    model.scale.weight.copy_(torch.eye(2))
    x = torch.stack([torch.zeros(5), torch.tensor([-80, -87.5, -88.5, -92, -96])], 1)
    torch.testing.assert_close(tracefold.optimize(model, x.sin())(x).log(), model(x).log(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "activation", [F.gelu, lambda y: F.gelu(y, approximate="tanh"), F.silu, F.mish, F.hardswish]
)
def test_infinity_passes_an_activation(activation):
    model = Formula(lambda m, x, y: activation(m.layer(x) + y), layer=nn.Linear(1, 1))
    x = torch.ones(1, 1)
    assert tracefold.optimize(model, (x, x + 1))(x, x * torch.inf) == torch.inf


def test_sparse_operands_and_results(optimize, agree):
    graph = torch.rand(6, 6).round().to_sparse()
    model = Formula(
        lambda m, x: m.b(torch.sparse.mm(m.graph, m.a(x))).to_sparse(),
        a=nn.Linear(3, 3),
        b=nn.Linear(3, 2),
        graph=graph,
    )
    x = torch.randn(6, 3)
    agree(optimize(model, x)(x).to_dense(), model(x).to_dense())


WRONG_RULE = {
    "name": "TanhForAtan",
    "pattern": "graph(%x: f32[...]) { return aten::atan(%x) }",
    "replacement": "graph(%x) { return tanh(%x) }",
}


@pytest.mark.parametrize(
    "beside",
    [
        lambda y, z: z.masked_fill(torch.arange(12) > 2, -1e9),
        lambda y, z: z - 1e4 * (torch.arange(12) > 5),
        lambda y, z: z.masked_fill(torch.arange(12) == 0, torch.nan),
        lambda y, z: (torch.where(y > 0, 1.0, 0.0), z),
        lambda y, z: {"rounded": torch.fake_quantize_per_tensor_affine(y, 0.1, 0, -100, 100), "plain": z},
    ],
)
def test_verification_sees_an_error_beside_anything(beside):
    model = Formula(lambda m, x: beside(m.layer(x), m.layer(x).atan()), layer=nn.Linear(12, 12))
    x = torch.randn(5, 12)
    tracefold.optimize(model, x)
    with pytest.raises(tracefold.VerificationError, match="TanhForAtan") as error:
        tracefold.optimize(model, x, passes=["default", WRONG_RULE])
    assert "inograd" not in str(error.value)


def test_noisy_int8_warns():
    model, x = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False)).eval(), torch.randn(2, 4, 16, 16)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tracefold.OptimizationWarning)
        tracefold.optimize(model, x, precision="int8")
    model[0].weight[:, 0] = 0
    x[:, 0] *= 30
    with pytest.warns(tracefold.OptimizationWarning, match="signal-to-noise.*min_sqnr"):
        tracefold.optimize(model, x, precision="int8")


@pytest.mark.filterwarnings("ignore::tracefold.OptimizationWarning")
def test_an_int8_volume_of_one_slice_agrees_with_its_simulation():
    layer, example = nn.Conv3d(1, 16, 3, padding=1).eval(), torch.rand(2, 1, 5, 5, 5)
    fast, simulated = (tracefold.optimize(layer, example, precision="int8", target=t) for t in ("cpu", "portable"))
    x = torch.rand(2, 1, 1, 6, 7)
    torch.testing.assert_close(fast(x), simulated(x), atol=0.02, rtol=0)
