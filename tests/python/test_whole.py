"""All of a model is compiled, the report says what is not, and memory follows the job."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torchscript
from formulas import Formula
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")


def expect_one_program(model, *calls, source=None):
    """Also expects every layer on a kernel, and the original's answers and writes."""
    reference = copy.deepcopy(model)
    assert tracefold.explain(source or model, calls[0])["coverage"]["compiled"] == 1
    fast = tracefold.optimize(source or model, calls[0])
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        torch.testing.assert_close((fast(*ours), ours), (reference(*theirs), theirs), atol=1e-4, rtol=1e-4)
    assert str(fast.graph).count("tracefold::run") == 1
    assert tracefold.counters(fast)["fallbacks"] == 0


def write_through_a_view(y):
    flat = y.view(-1)
    flat[::3] = 0
    return y


@pytest.mark.parametrize(
    "between",
    [
        lambda y: torch.fft.irfft(torch.fft.rfft(y).conj()),
        lambda y: y[y.sum(-1) > 0],
        lambda y: y[:, : (y[0, :, 0] > 0).sum() + 1],
        lambda y: torch.view_as_real(torch.view_as_complex(y.unflatten(-1, (8, 2))) * 1j).flatten(-2),
        lambda y: y.as_strided((3, 16), (5, 1), 2),
        lambda y: torch.cat(y.split([y.size(1) - 1, 1], 1)[::-1], 1),
        lambda y: y.to_sparse().to_dense(),
        write_through_a_view,
    ],
)
def test_an_op_between_layers_is_one_step(between):
    model = Formula(lambda m, x: m.second(between(m.first(x))), first=nn.Linear(16, 16), second=nn.Linear(16, 4))
    calls = [(torch.randn(2, 6, 16),) for _ in range(3)]
    expect_one_program(model, *calls, (torch.randn(3, 5, 16),))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions_stay_free_before_strides_that_are_read(layout):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1))
    model = Formula(lambda m, x: m.layers(x).relu().as_strided((40,), (3,)) + 1, layers=layers)
    x = torch.randn(2, 3, 10, 10)
    expect_one_program(model, (x,), (x.contiguous(memory_format=layout),))
    assert "batch_norm" not in tracefold.explain(model, x)["ops_after"]


def test_a_layer_whose_strides_are_read_keeps_its_weight_for_aten(agree):
    model = Formula(
        lambda m, x: m.last(m.first(x).as_strided((4, 5), (7, 1))), first=nn.Conv1d(5, 5, 1), last=nn.Linear(5, 2)
    )
    x = torch.randn(2, 5, 6)
    with pytest.warns(tracefold.OptimizationWarning, match="reads the strides"):
        fast = tracefold.optimize(model, x)
    agree(fast(x), model(x))
    assert tracefold.counters(fast)["fallbacks"] == 0


def remembering_layer():
    def step(m, x, place):
        m.memory.index_copy_(1, place, m.project(x))
        past = m.memory.view(1, 8, 2, 8).transpose(1, 2)[:, :, None].expand(1, 2, 2, 8, 8).reshape(1, 4, 8, 8)
        mixed = F.scaled_dot_product_attention(x.view(1, 4, 1, 8), past, past, torch.arange(8) <= place[:, None])
        return x + mixed.reshape(1, 1, 32)

    return Formula(step, project=nn.Linear(32, 16), memory=torch.zeros(1, 8, 16))


@pytest.mark.parametrize("route", ["traced", "exported", "decomposed"])
def test_buffers_and_inputs_are_written_in_place_and_in_order(route):
    def body(m, x, place):
        y = m.second(m.first(x, place), place)
        x.mul_(2)
        return y + x

    model = Formula(body, first=remembering_layer(), second=remembering_layer())
    calls = [(torch.randn(1, 1, 32), torch.tensor([place])) for place in range(4)]
    program = None if route == "traced" else torch.export.export(copy.deepcopy(model), copy.deepcopy(calls[0]))
    expect_one_program(model, *calls, source=program.run_decompositions() if route == "decomposed" else program)


def test_a_result_with_state_can_be_optimized_again(agree):
    model, call = remembering_layer(), (torch.randn(1, 1, 32), torch.tensor([2]))
    twice = tracefold.optimize(tracefold.optimize(model, call), call)
    for place in (0, 1):
        agree(twice(call[0], torch.tensor([place])), model(call[0], torch.tensor([place])))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(256, 256)

    def forward(self, x):
        y = self.shared(x)
        return self.shared(y) if y.sum() > 0 else self.shared(y.tanh()).relu()

    @torchscript.export
    def once(self, x):
        return self.shared(x)


def test_all_programs_of_a_module_share_its_weights(tmp_path, agree):
    model, x = torchscript.script(Branches().eval()), torch.randn(2, 256)
    tracefold.save(tracefold.optimize(model, x), tmp_path / "fast.pt")
    fast = tracefold.load(tmp_path / "fast.pt")
    agree((fast(x), fast(-x), fast.once(x)), (model(x), model(-x), model.once(x)))
    for size in tracefold.counters(fast)["weight_bytes"], (tmp_path / "fast.pt").stat().st_size:
        assert 1 <= size / model.shared.weight.nbytes < 1.2


def test_an_export_keeps_its_guards_inside_the_program():
    def body(m, x):
        kept = m.first(x)[x[:, 0] > 0]
        torch._check(kept.size(0) >= 2)
        return m.second(kept)

    model, x = Formula(body, first=nn.Linear(4, 4), second=nn.Linear(4, 4)), torch.rand(5, 4) + 1
    program = torch.export.export(model, (x,))
    expect_one_program(model, (x,), source=program)
    with pytest.raises(torch.jit.Error, match=">= 2"):
        tracefold.optimize(program)(-x)


@pytest.mark.parametrize(
    ("tail", "part", "share", "cause"),
    [
        (lambda m, y: m.part(y.double()), nn.Linear(16, 48).double(), 0.75, "float64"),
        (lambda m, y: m.part(y)[0], nn.LSTM(16, 8, proj_size=4), 0.72, "aten::lstm"),
        (lambda m, y: F.linear(y, m.part + y[0]), torch.zeros(16, 16), 0.5, "computed at each call"),
        (
            lambda m, y: (F.linear(y, m.part), m.part.add_(1))[0],
            torch.zeros(16, 16),
            0.5,
            "writes to its weight part",
        ),
    ],
)
def test_coverage_names_what_is_left_and_why(tail, part, share, cause):
    model, x = Formula(lambda m, x: tail(m, m.first(x)), first=nn.Linear(16, 16), part=part), torch.randn(5, 16)
    coverage = tracefold.explain(model, x)["coverage"]
    (left,) = coverage["left"]
    assert (left["share"], coverage["compiled"]) == pytest.approx((share, 1 - share), abs=0.01)
    assert cause in left["reason"]
    assert left["remedy"]
    with pytest.warns(tracefold.OptimizationWarning, match=cause):
        tracefold.optimize(model, x)


def test_coverage_goes_by_weights_without_an_example_and_is_null_for_the_portable_target():
    model = Formula(lambda m, x: m.wide(m.first(x).double()), first=nn.Linear(8, 8), wide=nn.Linear(8, 24).double())
    traced = torchscript.trace(model, torch.randn(2, 8))
    coverage = tracefold.explain(traced)["coverage"]
    assert (coverage["compiled"], coverage["left"][0]["origin"]) == (0.25, "wide")
    assert tracefold.explain(traced, target="portable")["coverage"] is None


def test_values_computed_from_shapes_stay_within_the_limit():
    model = Formula(lambda m, x: m.layer(x) + torch.ones(x.size(0), 64).cumsum(0), layer=nn.Linear(4, 64))
    fast = tracefold.optimize(model, torch.randn(3, 4), max_arena_bytes=1 << 20)
    for length in (*range(40, 70), *range(900, 930)):
        torch.testing.assert_close(fast(torch.zeros(length, 4)), model(torch.zeros(length, 4)))
        assert tracefold.counters(fast)["arena_bytes"] <= 1 << 20


PADDED = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1], [0, 1, 0, 1, 1]]).bool()


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        lambda padded: {},
        lambda padded: {"src_key_padding_mask": padded},
        lambda padded: {"mask": torch.ones(5, 5).triu(1).bool(), "src_key_padding_mask": padded},
    ],
)
def test_an_encoder_of_pytorch_runs_on_our_kernels(norm_first, masks):
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True, norm_first=norm_first)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first, mask_check=False)
    model = Formula(lambda m, x, padded: m.encoder(x, **masks(padded)), encoder=encoder)
    expect_one_program(model, (torch.randn(2, 5, 16), PADDED[:2]), (torch.randn(3, 5, 16), PADDED))


def test_multi_head_attention_keeps_the_nan_of_a_query_that_sees_no_key():
    def body(m, x, padded):
        return m.attention(x, x, x, key_padding_mask=padded, need_weights=False)[0]

    model, x = Formula(body, attention=nn.MultiheadAttention(16, 4, batch_first=True)), torch.randn(3, 5, 16)
    expect_one_program(model, (x, PADDED))
    torch.testing.assert_close(
        tracefold.optimize(model, (x, PADDED))(x, ~PADDED), model(x, ~PADDED), equal_nan=True
    )


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_traced_sizes_are_computed_as_integers(agree, target):
    def body(m, x):
        y = m.layer(x)
        count = y.size(1)
        rows = y.reshape(y.size(0) * count, -1)[(count - 7) // 2 :]
        count += 1  # In a trace, this writes to a tensor.
        return rows[: count + y.size(0)] * (y.size(0) * 2)

    model = Formula(body, layer=nn.Linear(8, 8))
    traced = torchscript.trace(model, torch.randn(2, 4, 8))
    fast = tracefold.optimize(traced, torch.randn(2, 4, 8), target=target)
    for x in (torch.randn(2, 4, 8), torch.randn(3, 10, 8)):
        agree(fast(x), traced(x))

    plain = Formula(lambda m, x: m.layer(x).reshape(x.size(0) * x.size(1) // 2, -1), layer=nn.Linear(8, 8))
    assert "prim::NumToTensor" not in tracefold.explain(plain, torch.randn(2, 4, 8), target=target)["ops_after"]
